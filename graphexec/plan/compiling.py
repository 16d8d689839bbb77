"""A model compiles one plan at a time. Models do not wait for each other, but a fork waits for all of them."""

import gc
import threading

from graphexec.system import register_at_fork


def _sweep() -> None:
    """Of the young objects. Without the GIL there are no generations, so it takes in the whole heap."""
    gc.collect(0)


class _Compilers:
    """The threads that are compiling.

    The first and the last graph become cyclic garbage that holds weights. The collector is paused meanwhile, so that
    all of it stays young and goes in one quick sweep.
    """

    def __init__(self) -> None:
        self._threads: list[int] = []
        self._changed = threading.Condition()
        self._was_collecting = False

    def enter(self) -> None:
        with self._changed:
            if not self._threads:
                self._was_collecting = gc.isenabled()
                gc.disable()
            self._threads.append(threading.get_ident())

    def leave(self, has_failed: bool) -> None:
        if self._was_collecting and not has_failed:  # a traceback still holds the garbage, which a sweep would only age
            _sweep()
        with self._changed:
            self._threads.remove(threading.get_ident())
            if not self._threads and self._was_collecting:
                gc.enable()
            self._changed.notify_all()

    def hold_for_fork(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})

    def release(self) -> None:
        self._changed.release()


_compilers = _Compilers()
register_at_fork(before=_compilers.hold_for_fork, after_in_parent=_compilers.release, after_in_child=_compilers.release)


class Compiling:
    """The lock of one model, whose plans share constants and resources."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _compilers.enter()
        try:
            self._lock.acquire()
        except BaseException:  # Ctrl-C
            _compilers.leave(has_failed=True)
            raise

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._lock.release()
        _compilers.leave(has_failed=kind is not None)
