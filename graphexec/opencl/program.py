"""Assembles steps into one table of launches, and runs it."""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec.ir.dtypes import INT64, Array, DType, TensorType
from graphexec.ir.size import Dim, Size
from graphexec.opencl.engine import Engine, Source
from graphexec.plan.arguments import HostCall, Struct
from graphexec.plan.host import Host, sizes_in
from graphexec.plan.lowering import Step
from graphexec.plan.memory import place
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor

Shapes = list[tuple[int, ...]]


class Launch(Struct):
    template: str
    source: Source
    threads: int  # of a work-group
    groups: Dim
    words: Sequence[Any]  # the kernel's arguments

    @property
    def kernel(self) -> str:
        return self.template


class Frame(NamedTuple):
    """A program at the sizes of one call."""

    registers: list[int]
    words: Array
    arena_bytes: int
    outputs: list[tuple[tuple[int, ...], DType]]


class Program:
    """A run's memories are the arena, the inputs and the outputs, in that order."""

    def __init__(
        self,
        engine: Engine,
        steps: list[Step],
        tape: TapeWriter,
        inputs: int,
        outputs: Sequence[TensorType],
        reuse: bool = True,
    ) -> None:
        self.host = Host(steps, place([step.buffers for step in steps], tape, reuse))
        self._engine, self._writer, self._inputs = engine, tape, inputs
        self._outputs = [(self._registers(type_.shape), type_.dtype) for type_ in outputs]
        self._checks_indices = any(buffer.resource is engine.fault for step in steps for buffer in step.buffers)
        table, self._segments = self._tabulate(steps)
        self._launchers = [engine.queue.launcher() for _ in self._segments]
        self._words, self._size_patches, self._memory_patches = self._encode(table)
        self._tape = tape.finish()

    def bind(self, shapes: Shapes) -> Frame | None:
        """None if inputs of these shapes fail a guard."""
        if (values := self._tape.evaluate(shapes)) is None:
            return None
        words, registers = self._words.copy(), values.tolist()
        words[self._size_patches[0]] = values[self._size_patches[1]]
        outputs = [(tuple(registers[n] for n in shape), dtype) for shape, dtype in self._outputs]
        return Frame(registers, words, registers[self.host.arena.size], outputs)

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
            raise self.host.bad_index(step - 1, index, length)

    def _tabulate(self, steps: list[Step]) -> tuple[list[Any], list[tuple[slice, slice]]]:
        """The table, and the steps and words of each segment: a run of launches, or one step on the host."""
        launches = [step.arguments for step in steps if isinstance(step.arguments, Launch)]
        kernels = self._engine.kernels(launch.source for launch in launches)
        table: list[Any] = []
        starts, cuts = [0], {0, len(steps)}
        for index, step in enumerate(steps):
            if isinstance(launch := step.arguments, Launch):
                kernel = kernels[launch.source].int_ptr
                table += [kernel, launch.threads, launch.groups, len(launch.words), *launch.words]
            else:
                self._reserve_registers(self.host.call(index))
                cuts |= {index, index + 1}
            starts.append(len(table))
        return table, [(slice(a, b), slice(starts[a], starts[b])) for a, b in itertools.pairwise(sorted(cuts))]

    def _encode(self, table: list[Any]) -> tuple[Array, Array, Array]:
        """The fixed words, and (words, registers) and (words, memories) for the others."""
        words, sizes, memories = [0] * len(table), [], []
        for word, item in enumerate(table):
            if isinstance(item, Tensor):
                sizes.append((word, self._offset(item)))
            elif isinstance(item, Size):
                sizes.append((word, self._writer.register(item)))
            elif not isinstance(item, Buffer):
                words[word] = item
            elif item.home == "resource":
                words[word] = item.resource.int_ptr
            else:
                memories.append((word, self._memory(item)))
        size_patches, memory_patches = (np.array(rows, np.int64).reshape(-1, 2).T.copy() for rows in (sizes, memories))
        return np.array(words, np.int64), size_patches, memory_patches

    def _memory(self, buffer: Buffer) -> int:
        return {"arena": 0, "input": 1 + buffer.index, "output": 1 + self._inputs + buffer.index}[buffer.home]

    def _offset(self, tensor: Tensor) -> int:
        """The register of a tensor's offset in bytes into its memory."""
        own = self._writer.register(tensor.offset * tensor.dtype.itemsize)
        return self._writer.add(own, self.host.arena.offsets[tensor.buffer]) if tensor.buffer.home == "arena" else own

    def _registers(self, sizes: Sequence[Any]) -> list[int]:
        return [self._writer.register(size) for size in sizes]

    def _reserve_registers(self, call: HostCall) -> None:
        """The writer remembers, so a run finds these registers by asking again."""
        self._registers(sizes_in(call.op))
        for tensor in (*call.inputs, *call.outputs):
            self._registers(tensor.shape)
            self._offset(tensor)

    def _run_on_host(self, index: int, registers: list[int], memories: Sequence[Any], times: Array | None) -> None:
        def place_of(tensor: Tensor) -> tuple[Any, int]:
            buffer = tensor.buffer
            memory = buffer.resource if buffer.home == "resource" else memories[self._memory(buffer)]
            return memory, registers[self._offset(tensor)]

        def fetched(tensor: Tensor) -> Array:
            shape = [registers[n] for n in self._registers(tensor.shape)]
            return self._engine.queue.download(np.empty(shape, tensor.dtype), *place_of(tensor))

        call, start = self.host.call(index), time.perf_counter_ns()
        sizes = {size: registers[self._writer.register(size)] for size in sizes_in(call.op)}
        results = self.host.evaluate(index, sizes, [fetched(tensor) for tensor in call.inputs])
        for tensor, result in zip(call.outputs, results, strict=True):
            self._engine.queue.upload(np.asarray(result, tensor.dtype), *place_of(tensor))
        if times is not None:
            times[index] = time.perf_counter_ns() - start


def run_now(engine: Engine, step: Step) -> None:
    """Run a step on resources alone. This is how weights are packed."""
    program = Program(engine, [step], TapeWriter([], []), 0, [])
    frame = program.bind([])
    assert frame
    program.run(frame, [])
    engine.queue.finish()
