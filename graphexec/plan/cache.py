"""The plans of one runner, on any device."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Shapes = Sequence[tuple[int, ...]]
Bound = TypeVar("Bound")

_MOST_PLANS = 16


class PlanCache:
    """Keeps the programs that were bound last. `front` has `compile(shapes)`, and the lock `compiling`."""

    def __init__(self, front: Any) -> None:
        self.programs: list[Any] = []  # the oldest first
        self._front = front
        self._clock = itertools.count(1)

    def find(self, shapes: Shapes, bind: Callable[[Any, Shapes], Bound | None]) -> Bound:
        """What `bind` makes of the program for these shapes. It gives None if they fail a program's guards."""
        if (bound := self._bind_known(shapes, bind)) is None:
            with self._front.compiling:
                if (bound := self._bind_known(shapes, bind)) is None:  # another thread may have got there first
                    program = self._front.compile(shapes)
                    bound = bind(program, shapes)
                    assert bound is not None, "a plan fails its own guards"
                    self._add(program)
        return bound

    def _bind_known(self, shapes: Shapes, bind: Callable[[Any, Shapes], Bound | None]) -> Bound | None:
        """Plans may round differently. Trying the oldest first keeps each shape on one plan."""
        for program in self.programs:
            if (bound := bind(program, shapes)) is not None:
                program.last_use = next(self._clock)
                return bound
        return None

    def _add(self, program: Any) -> None:
        program.last_use = next(self._clock)
        programs = [*self.programs, program]  # a new list, since other threads may be walking the old one
        if len(programs) > _MOST_PLANS:
            programs.remove(min(programs, key=lambda other: other.last_use))
        self.programs = programs
