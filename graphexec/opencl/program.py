"""Links a plan into a program, and runs its table of launches."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec._kernels.runtime.frame import Base
from graphexec.ir.dtypes import INT64, Array, DType
from graphexec.opencl.engine import Engine
from graphexec.plan.cache import Shapes
from graphexec.plan.plan import Place, Plan


class Frame(NamedTuple):
    """A program at the sizes of one call."""

    program: OpenClProgram
    registers: list[int]
    words: Array
    arena_bytes: int
    outputs: list[tuple[tuple[int, ...], DType]]
    suits: bool


class OpenClProgram:
    """A plan that has been linked for a device. A run's memories are the arena, the inputs and the outputs."""

    last_use = 0

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self.plan = plan
        self._engine = engine
        kernels = engine.kernels(plan.code)
        self._tape = plan.linked_tape(lambda source: kernels[source].int_ptr, lambda weight: weight.int_ptr)
        self._checks_indices = any(weight is engine.fault for weight in plan.weights.values())
        words, registers, bases = plan.patches.T
        moves = bases >= Base.ARENA
        self._size_patches = words[~moves], registers[~moves]
        self._memory_patches = words[moves], bases[moves] - Base.ARENA
        self._segments = _segments(plan)
        self._launchers = [engine.queue.launcher() for _ in self._segments]

    def bind(self, shapes: Shapes) -> Frame | None:
        """None if inputs of these shapes fail a guard."""
        if (values := self._tape.evaluate(shapes)) is None:
            return None
        words = self.plan.words.copy()
        registers = values.tolist()
        words[self._size_patches[0]] = values[self._size_patches[1]]
        outputs = [(tuple(registers[n] for n in output.shape), output.dtype) for output in self.plan.outputs]
        return Frame(self, registers, words, registers[self.plan.arena], outputs, registers[self.plan.misfit] <= 0)

    def run(self, frame: Frame, memories: Sequence[Any], times: Array | None = None) -> None:
        """Returns with the last launches still queued, unless they check indices."""
        handles = np.array([memory.int_ptr for memory in memories], np.int64)
        frame.words[self._memory_patches[0]] = handles[self._memory_patches[1]]
        try:
            for (steps, words), launch in zip(self._segments, self._launchers, strict=True):
                if words.start < words.stop:
                    launch(frame.words[words], None if times is None else times[steps])
                else:
                    self._run_on_host(steps.start, frame.registers, memories, times)
        finally:
            if self._checks_indices:
                self._report_fault()

    def _report_fault(self) -> None:
        step, index, length = self._engine.queue.download(np.empty(3, INT64), self._engine.fault).tolist()
        if step:
            self._engine.queue.upload(np.zeros(3, INT64), self._engine.fault)
            raise self.plan.bad_index(step - 1, index, length)

    def _run_on_host(self, step: int, registers: list[int], memories: Sequence[Any], times: Array | None) -> None:
        def where(place: Place) -> tuple[Any, int]:
            memory = self.plan.weights[place.weight] if place.base == Base.NUMBER else memories[place.base - Base.ARENA]
            return memory, registers[place.offset]

        def fetched(place: Place) -> Array:
            return self._engine.queue.download(
                np.empty([registers[n] for n in place.shape], place.dtype), *where(place)
            )

        start = time.perf_counter_ns()
        _, _, inputs, outputs = self.plan.host_steps[step]
        for place, result in zip(outputs, self.plan.evaluate(step, registers, [*map(fetched, inputs)]), strict=True):
            self._engine.queue.upload(np.asarray(result, place.dtype), *where(place))
        if times is not None:
            times[step] = time.perf_counter_ns() - start


def _segments(plan: Plan) -> list[tuple[slice, slice]]:
    """The steps and the words of each run of launches, and of each step on the host."""
    starts = [*plan.starts, len(plan.words)]
    cuts = {0, len(plan.steps), *plan.host_steps, *(step + 1 for step in plan.host_steps)}
    return [(slice(a, b), slice(starts[a], starts[b])) for a, b in itertools.pairwise(sorted(cuts))]
