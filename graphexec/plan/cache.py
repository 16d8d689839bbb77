"""The plans of one runner, on any device."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from graphexec.errors import Error


class Binding(Protocol):
    """A program at the sizes of one call."""

    @property
    def suits(self) -> bool:
        """False if the program is right for them, but was tuned for far other sizes."""


Shapes = Sequence[tuple[int, ...]]
Bound = TypeVar("Bound", bound=Binding)
Bind = Callable[[Any, Shapes], Bound | None]  # None if the shapes fail the program's guards

_MOST_PLANS = 16
_PATIENCE = 8  # calls that no plan suits, before a better one is worth compiling


class PlanCache:
    """Keeps the programs that were bound last.

    `front` has `compile(shapes)`, the lock `compiling`, and `recall()` for the programs on disk that are new to it.
    """

    def __init__(self, front: Any) -> None:
        self.programs: list[Any] = []  # the oldest first
        self._front = front
        self._clock = itertools.count(1)
        self._misfits = itertools.count(1)

    def find(self, shapes: Shapes, bind: Bind[Bound], waits: bool = False) -> Bound:
        """A call waits for the compiler only if no plan is right for it, or if it `waits` for one that suits it."""
        bound = self._bind_known(shapes, bind)
        if bound and bound.suits:
            return bound
        if bound and not waits:
            if next(self._misfits) == _PATIENCE:
                with contextlib.suppress(RuntimeError):  # there is no room for a thread
                    threading.Thread(
                        target=self._improve, args=[shapes], name="graphexec compiler", daemon=True
                    ).start()
            return bound
        with self._front.compiling:
            self._add(*self._front.recall())
            bound = self._bind_known(shapes, bind)  # another thread may have got there first
            if not bound or (waits and not bound.suits):
                program = self._front.compile(shapes)
                bound = bind(program, shapes)
                assert bound, "a plan fails its own guards"
                self._add(program)
        return bound

    def _bind_known(self, shapes: Shapes, bind: Bind[Bound]) -> Bound | None:
        """Plans may round differently. Trying the oldest first keeps each shape on one plan."""
        right = None
        for program in self.programs:
            if bound := bind(program, shapes):
                program.last_use = next(self._clock)
                if bound.suits:
                    return bound
                right = program  # the newest has met the largest sizes
        return right and bind(right, shapes)

    def _improve(self, shapes: Shapes) -> None:
        with contextlib.suppress(Error), self._front.compiling:  # the plan that serves now can go on serving
            self._add(*self._front.recall())
            if not any(program.plan.suits(shapes) for program in self.programs):
                self._add(self._front.compile(shapes))
            self._misfits = itertools.count(1)

    def _add(self, *new: Any) -> None:
        programs = [*self.programs, *new]  # a new list, since other threads may be walking the old one
        for program in new:
            program.last_use = next(self._clock)
        while len(programs) > _MOST_PLANS:
            programs.remove(min(programs, key=lambda other: other.last_use))
        self.programs = programs
