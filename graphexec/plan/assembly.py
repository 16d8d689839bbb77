"""Writes lowered steps as a plan."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec._kernels.runtime.frame import Base
from graphexec.ir.dtypes import TensorType
from graphexec.ir.size import Dim, Size
from graphexec.plan.arguments import HostCall
from graphexec.plan.lowering import Step
from graphexec.plan.memory import Arena, place
from graphexec.plan.plan import HostStep, Label, Output, Place, Plan
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor


class Lowered(NamedTuple):
    """A plan, and what it was made from. Only diagnostics keep the last two, which hold the graph."""

    plan: Plan
    steps: list[Step]
    arena: Arena


class Assembly(ABC):
    """One block of 8-byte words. What depends on sizes or addresses becomes a patch: (word, register, base)."""

    def __init__(self, steps: list[Step], tape: TapeWriter, inputs: int, reuse: bool = True) -> None:
        phases = (steps[index : index + 1 + step.beside] for index, step in enumerate(steps))
        self.tape = tape
        self.words = [0]
        self._steps = steps
        self._inputs = inputs
        self._arena = place([[buffer for step in phase for buffer in step.buffers] for phase in phases], tape, reuse)
        self._patches: list[tuple[int, int, int]] = []
        self._code: dict[Hashable, int] = {}
        self._weights: dict[int, Any] = {}
        self._weight_registers: dict[int, int] = {}  # by `id`

    @abstractmethod
    def write(self, arguments: Any) -> None:
        """Append one step's arguments to the words."""

    def finish(self, outputs: Sequence[TensorType]) -> Lowered:
        starts = []
        host_steps = {}
        for index, step in enumerate(self._steps):
            starts.append(len(self.words))
            if isinstance(step.arguments, HostCall):
                host_steps[index] = self._host_step(step.arguments)
            else:
                self.write(step.arguments)
        results = [Output(t.dtype, self._registers(t.shape), self.tape.register(t.nbytes)) for t in outputs]
        registers, tape, key_length = self.tape.finish()
        plan = Plan(
            registers=registers,
            tape=tape,
            key_length=key_length,
            code=self._code,
            weights=self._weights,
            words=np.array(self.words, np.int64),
            patches=np.array(self._patches, np.int64).reshape(-1, 3),
            starts=starts,
            steps=[_label(step) for step in self._steps],
            host_steps=host_steps,
            inputs=self._inputs,
            outputs=results,
            arena=self._arena.size,
            misfit=self.tape.misfit,
        )
        return Lowered(plan, self._steps, self._arena)

    def patch(self, word: int, register: int, base: int = Base.NUMBER) -> None:
        self._patches.append((word, register, base))

    def set_number(self, word: int, number: Dim) -> None:
        if isinstance(number, Size):
            self.patch(word, self.tape.register(number))
        else:
            self.words[word] = number

    def code(self, name: Hashable) -> int:
        """The register for the address of a kernel or a chain operation."""
        if name not in self._code:
            self._code[name] = self.tape.blank()
        return self._code[name]

    def memory(self, buffer: Buffer) -> tuple[int, int]:
        """A register and a base, which add up to the address of the memory that a buffer lies in."""
        if buffer.home == "resource":
            if id(buffer.resource) not in self._weight_registers:
                register = self._weight_registers[id(buffer.resource)] = self.tape.blank()
                self._weights[register] = buffer.resource
            return self._weight_registers[id(buffer.resource)], Base.NUMBER
        if buffer.home == "arena":
            return self.tape.register(0), Base.ARENA
        return self.tape.register(0), Base.TENSORS + buffer.index + (self._inputs if buffer.home == "output" else 0)

    def offset(self, tensor: Tensor) -> int:
        """The register for a tensor's offset in bytes into that memory."""
        own = self.tape.register(tensor.offset * tensor.dtype.itemsize)
        return self.tape.add(own, self._arena.offsets[tensor.buffer]) if tensor.buffer.home == "arena" else own

    def _registers(self, sizes: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(map(self.tape.register, sizes))

    def _host_step(self, call: HostCall) -> HostStep:
        sizes: dict[Size, int] = {}

        def note(size: Size) -> Size:
            sizes[size] = self.tape.register(size)
            return size

        call.op.map_sizes(note)
        return HostStep(call.op, sizes, [*map(self._place, call.inputs)], [*map(self._place, call.outputs)])

    def _place(self, tensor: Tensor) -> Place:
        weight, base = self.memory(tensor.buffer)
        return Place(tensor.dtype, self._registers(tensor.shape), int(base), weight, self.offset(tensor))


def _label(step: Step) -> Label:
    return Label(step.kernel, step.implementation, step.node.op.name, step.node.label, step.declined, step.beside)
