"""A plan: all that a device needs to run a graph, as plain data with no address in it and no graph behind it.

Each size, offset and address is a register of the tape. A device links a plan into a program by putting the addresses
of its `code` and its `weights` in their registers. The rest follow from the shapes of each call.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from graphexec._kernels.runtime.tape import Tape
from graphexec.errors import Error, OutOfMemoryError

if TYPE_CHECKING:
    from graphexec.ir.dtypes import Array, DType
    from graphexec.ir.op import Op
    from graphexec.ir.size import Size


class Label(NamedTuple):
    """What errors and reports say of a step."""

    kernel: str  # "numpy" for a step on the host
    implementation: str
    ops: str
    node: str  # the user's own
    declined: tuple[str, ...]  # why the lowerings before this one did not serve
    beside: int  # how many of the steps that follow may run at the same time as this

    @property
    def summary(self) -> str:
        """The kernel, with what is fused into it."""
        return f"{self.implementation} ({self.ops})"


class Output(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]  # registers
    nbytes: int  # likewise


class Place(NamedTuple):
    """A dense tensor that a step in NumPy reads or writes."""

    dtype: DType
    shape: tuple[int, ...]  # registers
    base: int  # a `Base`
    weight: int  # the register of the weight that it lies in, or else one that holds 0
    offset: int  # a register


class HostStep(NamedTuple):
    op: Op
    sizes: Mapping[Size, int]  # the register of each among the op's attributes
    inputs: Sequence[Place]
    outputs: Sequence[Place]


class Update(NamedTuple):
    """An output that begins as a copy of an input, so a caller that is done with the input may pass its memory."""

    input: int
    output: int
    copy: int  # the step that is then needless, or -1 for one that sees this itself


class Plan(NamedTuple):
    registers: Array  # before the tape runs
    tape: Array  # rows of (opcode, result, left, right)
    key_length: int  # how many registers take the inputs' ranks and sizes
    code: Mapping[Any, int]  # the register of each kernel and chain operation, by name
    weights: Mapping[int, Any]  # by register. Nothing writes to them.
    words: Array  # all the steps' arguments, with those that never change filled in
    patches: Array  # rows of (word, register, base), for the others
    starts: Sequence[int]  # each step's first word
    steps: Sequence[Label]
    host_steps: Mapping[int, HostStep]  # by their place among the steps
    inputs: int
    outputs: Sequence[Output]
    arena: int  # the register of its size
    misfit: int  # a register that is positive at sizes which the plan serves rightly, but another would serve faster
    overwritable: Sequence[int] = ()  # the inputs whose memory a caller may pass for the first output too
    updates: Sequence[Update] = ()
    holdings: Collection[object] = ()  # while these live, the model's later plans find the same weights

    def linked_tape(self, code_address: Callable[[Any], int], weight_address: Callable[[Any], int]) -> Tape:
        registers = self.registers.copy()
        for name, register in self.code.items():
            registers[register] = code_address(name)
        for register, weight in self.weights.items():
            registers[register] = weight_address(weight)
        return Tape(registers, self.tape, self.key_length)

    def suits(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        registers = Tape(self.registers, self.tape, self.key_length).evaluate(shapes)
        return registers is not None and registers[self.misfit] <= 0

    def evaluate(self, step: int, registers: Sequence[int], inputs: Sequence[Array]) -> tuple[Array, ...]:
        """The results of a step in NumPy."""
        op, sizes, _, _ = self.host_steps[step]
        try:
            return op.map_sizes(lambda size: registers[sizes[size]]).evaluate(*inputs)
        except Error as error:
            raise self._located(step, error) from None
        except MemoryError as error:
            raise self._located(step, OutOfMemoryError(error)) from None

    def bad_index(self, step: int, index: int, length: int) -> Error:
        from graphexec.ops.movement import out_of_range  # a plan runs without the ops

        return self._located(step, out_of_range(index, length))

    def _located(self, step: int, error: Error) -> Error:
        return type(error)(f"{self.steps[step].node}: {error}")
