"""Turns formulas into the instructions that _kernels/elementwise/chain.pyx interprets, and gives them registers."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from graphexec._kernels.elementwise.operations import OPERATIONS, VECTOR_OPERATIONS
from graphexec.cpu import structs
from graphexec.ir.dtypes import FLOAT32, INT32, INT64, DType, is_float, is_narrow_float
from graphexec.ops.elementwise import Elementwise, cast
from graphexec.plan.lowering import Declined


class Variable(NamedTuple):
    home: str  # "head", "stream" or "temporary"
    number: int
    dtype: DType
    repeats: bool = False  # one element along each row


class Instruction(NamedTuple):
    operation: str
    result: Variable
    operands: tuple[Variable, ...]

    @property
    def is_copy(self) -> bool:
        return self.operation.startswith(("gather_", "scatter_"))

    def loads(self, x: Variable) -> bool:
        """Whether this can read `x`, a narrow float or a repeated number, as it lies."""
        if self.operation in VECTOR_OPERATIONS:
            return not x.repeats or x.dtype == FLOAT32
        return x.repeats and len(self.operands) > 1

    def casts_narrow_float(self, x: Variable) -> bool:
        """Whether this casts between float32 and `x`, and that is a narrow float."""
        return self.operation.startswith("cast_") and self.operation in VECTOR_OPERATIONS and is_narrow_float(x.dtype)


def _computed_as(dtype: DType) -> DType:
    if dtype.itemsize < 4 and dtype.kind != "b":
        return FLOAT32 if is_float(dtype) else INT32
    return INT64 if dtype == np.uint32 else dtype


class Assembler:
    """Instructions in which each result is a new temporary."""

    def __init__(self) -> None:
        self.code: list[Instruction] = []

    def run(self, operation: str, dtype: DType, *operands: Variable) -> Variable:
        if operation not in OPERATIONS:
            raise Declined(f"no kernel for {operation}")
        result = Variable("temporary", len(self.code), dtype)
        self.code.append(Instruction(operation, result, operands))
        return result

    def redirect(self, destination: Variable) -> None:
        """Have the last instruction write to `destination`."""
        self.code[-1] = self.code[-1]._replace(result=destination)

    def convert(self, x: Variable, dtype: DType) -> Variable:
        if x.dtype == dtype:
            return x
        if x.dtype == np.float64 and is_float(dtype) and dtype.itemsize < 4:
            raise Declined(f"float64 to {dtype} would round twice")
        if f"cast_{x.dtype}_{dtype}" in OPERATIONS:
            return self.run(f"cast_{x.dtype}_{dtype}", dtype, x)
        for stage in (_computed_as(x.dtype), _computed_as(dtype), dtype):
            if stage != x.dtype:
                x = self.run(f"cast_{x.dtype}_{stage}", stage, x)
        return x

    def apply(self, op: Elementwise, operands: list[Variable]) -> Variable:
        if op.formula is cast:
            return self.convert(operands[0], op.dtype)
        if f"{op.name}_{operands[-1].dtype}" in OPERATIONS:
            return self.run(f"{op.name}_{operands[-1].dtype}", op.dtype, *operands)
        wide = [self.convert(x, _computed_as(x.dtype)) for x in operands]
        return self.convert(self.run(f"{op.name}_{wide[-1].dtype}", _computed_as(op.dtype), *wide), op.dtype)

    def join(self) -> None:
        """Make one instruction of two, where an operation does both and nothing else reads what passes between."""
        reads = Counter(x for _, _, operands in self.code for x in operands)
        joined: dict[Variable, Instruction] = {}
        for operation, result, operands in self.code:
            commutes = operation.startswith(("add_", "multiply_"))
            for first, *others in (operands, operands[::-1]) if commutes else (operands,):
                if first not in joined or reads[first] != 1:
                    continue
                if (both := f"{joined[first].operation}_then_{operation}") in OPERATIONS:
                    operation = both
                    operands = (*joined.pop(first).operands, *others)
                    break
            joined[result] = Instruction(operation, result, operands)
        self.code = list(joined.values())

    def absorb(self) -> None:
        """Leave to operations what they do as they load and store: widen, narrow, and repeat a number."""
        loaded: dict[Variable, Variable] = {}
        code: dict[Variable, Instruction] = {}
        reads = Counter(x for _, _, operands in self.code for x in operands)
        for instruction in self.code:
            _, result, (first, *_) = instruction
            operands = (loaded[x] if x in loaded and instruction.loads(loaded[x]) else x for x in instruction.operands)
            instruction = instruction._replace(operands=tuple(operands))
            maker = code[first].operation if first in code and reads[first] == 1 else None
            if instruction.casts_narrow_float(first) or first.repeats:
                loaded[result] = first
            elif instruction.casts_narrow_float(result) and maker in VECTOR_OPERATIONS:
                instruction = code.pop(first)._replace(result=result)
            code[result] = instruction
        needed = {self.code[-1].result, *(x for _, _, operands in code.values() for x in operands)}
        self.code = [instruction for result, instruction in code.items() if result in needed]

    def allocate(self, streams: int, packs_rows: bool) -> tuple[list[structs.Instruction], int]:
        """The instructions, and the number of temporaries. A temporary is free after its last use."""
        last_use = {x: index for index, (_, _, operands) in enumerate(self.code) for x in operands}
        registers: dict[Variable, int] = {}
        free: list[int] = []
        instructions = []
        temporaries = 0

        def operand(x: Variable) -> structs.Operand:
            place = registers[x] if x.home == "temporary" else 0 if x.home == "head" else 1 + x.number
            itemsize = 0 if x.repeats else x.dtype.itemsize
            return structs.Operand(place=place, itemsize=itemsize, is_bfloat16=x.dtype.kind == "V")

        for index, instruction in enumerate(self.code):
            operation, result, operands = instruction
            if result.home == "temporary":
                registers[result] = free.pop() if free else 1 + streams + temporaries
                temporaries = max(temporaries, registers[result] - streams)
            instructions.append(
                structs.Instruction(
                    operation=operation,
                    result=operand(result),
                    has_narrow_floats=any(is_narrow_float(x.dtype) for x in (result, *operands)),
                    as_one_row=packs_rows and not instruction.is_copy,
                    **dict(zip("abc", map(operand, operands), strict=False)),
                )
            )
            free += {registers[x] for x in operands if x.home == "temporary" and last_use[x] == index}
        return instructions, temporaries
