"""A model compiles one plan at a time. Models do not wait for each other, but a fork waits for all of them."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphexec.system import register_at_fork


def _sweep() -> None:
    """Of the young objects. Without the GIL there are no generations, so it takes in the whole heap."""
    gc.collect(0)


class _Builders:
    """The threads that are loading or compiling a model. The collector is paused meanwhile.

    Loading makes many objects that all last, and would set off collections of the whole heap. In compiling, the first
    and the last graph become cyclic garbage that holds weights, which then stays young and goes in one quick sweep.
    """

    def __init__(self) -> None:
        self.loaders: list[int] = []
        self.compilers: list[int] = []
        self._changed = threading.Condition()
        self._was_collecting = False

    def enter(self, threads: list[int]) -> None:
        with self._changed:
            if not (self.loaders or self.compilers):
                self._was_collecting = gc.isenabled()
                gc.disable()
            threads.append(threading.get_ident())

    def leave(self, threads: list[int], sweeps: bool = False) -> None:
        if self._was_collecting and sweeps:
            _sweep()
        with self._changed:
            threads.remove(threading.get_ident())
            self._resume()
            self._changed.notify_all()

    def _resume(self) -> None:
        if self._was_collecting and not (self.loaders or self.compilers):
            self._was_collecting = False
            gc.enable()

    def hold_for_fork(self) -> None:
        """It does not wait for loaders, which may need a lock that another of the fork's hooks holds."""
        self._changed.acquire()
        self._changed.wait_for(lambda: set(self.compilers) <= {threading.get_ident()})

    def release(self) -> None:
        self._changed.release()

    def release_in_child(self) -> None:
        self.loaders[:] = [thread for thread in self.loaders if thread == threading.get_ident()]
        self._resume()
        self.release()


_builders = _Builders()
register_at_fork(
    before=_builders.hold_for_fork, after_in_parent=_builders.release, after_in_child=_builders.release_in_child
)


@contextmanager
def loading() -> Iterator[None]:
    _builders.enter(_builders.loaders)
    try:
        yield
    finally:
        _builders.leave(_builders.loaders)


class Compiling:
    """The lock of one model, whose plans share constants and resources."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _builders.enter(_builders.compilers)
        try:
            self._lock.acquire()
        except BaseException:  # Ctrl-C
            _builders.leave(_builders.compilers)
            raise

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._lock.release()
        # After a failure the traceback still holds the garbage, which a sweep would only age.
        _builders.leave(_builders.compilers, sweeps=kind is None)
