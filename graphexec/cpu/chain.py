"""Compiles a chain of formulas to the instructions that _kernels/chain.pyx interprets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec._kernels.chain import MOST_REGISTERS, TEMPORARY_BYTES
from graphexec._kernels.operations import OPERATIONS
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, INT32, INT64, DType, is_float
from graphexec.ir.size import Shape, product, sample
from graphexec.ops.elementwise import Elementwise, cast
from graphexec.ops.fused import Chain
from graphexec.plan.lowering import Declined, Planner
from graphexec.plan.tensor import Tensor, merge_axes

_BLOCK = 1024  # elements: enough to hide an instruction's dispatch, and few enough that temporaries stay in L1
_WIDEST = 1024  # columns of a block
_TRANSPOSING_WIDTH = 64  # leaves a block 16 rows, which is a whole vector of a transposed operand
_CHEAP = frozenset({"add", "subtract", "multiply", "minimum", "maximum", "gather", "scatter", "cast", "where"})


class _Variable(NamedTuple):
    home: str  # "head", "stream" or "temporary"
    number: int
    dtype: DType


def _computed_as(dtype: DType) -> DType:
    if dtype.itemsize < 4 and dtype.kind != "b":
        return FLOAT32 if is_float(dtype) else INT32
    return INT64 if dtype == np.uint32 else dtype


class _Assembler:
    """Instructions in which each result is a new temporary."""

    def __init__(self) -> None:
        self.code: list[tuple[str, _Variable, tuple[_Variable, ...]]] = []

    def run(self, operation: str, dtype: DType, *operands: _Variable) -> _Variable:
        if operation not in OPERATIONS:
            raise Declined(f"no kernel for {operation}")
        self.code.append((operation, _Variable("temporary", len(self.code), dtype), operands))
        return self.code[-1][1]

    def convert(self, x: _Variable, dtype: DType) -> _Variable:
        if x.dtype == np.float64 and is_float(dtype) and dtype.itemsize < 4:
            raise Declined(f"float64 to {dtype} would round twice")
        if f"cast_{x.dtype}_{dtype}" in OPERATIONS:
            return self.run(f"cast_{x.dtype}_{dtype}", dtype, x)
        for stage in (_computed_as(x.dtype), _computed_as(dtype), dtype) if x.dtype != dtype else ():
            if stage != x.dtype:
                x = self.run(f"cast_{x.dtype}_{stage}", stage, x)
        return x

    def apply(self, op: Elementwise, operands: list[_Variable]) -> _Variable:
        if op.formula is cast:
            return self.convert(operands[0], op.dtype)
        if f"{op.name}_{operands[-1].dtype}" in OPERATIONS:
            return self.run(f"{op.name}_{operands[-1].dtype}", op.dtype, *operands)
        wide = [self.convert(x, _computed_as(x.dtype)) for x in operands]
        return self.convert(self.run(f"{op.name}_{wide[-1].dtype}", _computed_as(op.dtype), *wide), op.dtype)

    def join(self) -> None:
        """Make one instruction of two, where an operation does both and nothing else reads what passes between."""
        reads = Counter(x for _, _, operands in self.code for x in operands)
        joined: dict[_Variable, tuple[str, _Variable, tuple[_Variable, ...]]] = {}
        for operation, result, operands in self.code:
            commutes = operation.startswith(("add_", "multiply_"))
            for first, *others in (operands, operands[::-1]) if commutes else (operands,):
                if first in joined and reads[first] == 1 and f"{joined[first][0]}_then_{operation}" in OPERATIONS:
                    earlier, _, sources = joined.pop(first)
                    operation, operands = f"{earlier}_then_{operation}", (*sources, *others)
                    break
            joined[result] = operation, result, operands
        self.code = list(joined.values())

    def allocate(self, streams: int) -> tuple[list[dict[str, int]], int]:
        """The instructions over registers, and the number of temporaries. A temporary is free after its last use."""
        last_use = {x: index for index, (_, _, operands) in enumerate(self.code) for x in operands}
        registers: dict[_Variable, int] = {}
        free: list[int] = []
        instructions, temporaries = [], 0

        def register(x: _Variable) -> int:
            return registers[x] if x.home == "temporary" else 0 if x.home == "head" else 1 + x.number

        for index, (operation, result, operands) in enumerate(self.code):
            if result.home == "temporary":
                registers[result] = free.pop() if free else 1 + streams + temporaries
                temporaries = max(temporaries, registers[result] - streams)
            sources = dict(zip("abc", map(register, operands), strict=False))
            instructions.append({"operation": OPERATIONS[operation], "result": register(result), **sources})
            free += {registers[x] for x in operands if x.home == "temporary" and last_use[x] == index}
        return instructions, temporaries


def check(chain: Chain, sources: Sequence[DType]) -> None:
    """Decline unless every formula of `chain` has a kernel for its dtypes."""
    assembler, variables = _Assembler(), [_Variable("head", 0, dtype) for dtype in sources]
    for link in chain:
        variables.append(assembler.apply(link.op, [variables[source] for source in link.sources]))


def encode(
    planner: Planner, chain: Chain, head: DType | None, operands: Sequence[Tensor], target: Tensor
) -> dict[str, Any]:
    """The Chain struct. The target's last axis is the columns, and the operands have the target's shape."""
    streams = [*(_as_row(planner, operand) for operand in operands), target]
    columns = target.shape[-1]
    assembler = _Assembler()
    variables = [_Variable("stream", index, operand.dtype) for index, operand in enumerate(operands)]
    unread = {
        x for x in variables if streams[x.number] is operands[x.number] and not operands[x.number].has_contiguous_rows
    }
    variables = variables if head is None else [_Variable("head", 0, head), *variables]

    def read(source: int) -> _Variable:
        x = variables[source]
        if x in unread:
            variables[source] = assembler.run(f"gather_{x.dtype.itemsize}", x.dtype, x)
        return variables[source]

    for link in chain:
        variables.append(assembler.apply(link.op, [read(source) for source in link.sources]))
    result, destination = variables[-1], _Variable("stream", len(operands), target.dtype)
    if assembler.code and assembler.code[-1][1] == result and target.has_contiguous_rows:
        assembler.code[-1] = (assembler.code[-1][0], destination, assembler.code[-1][2])
    else:
        move = "gather" if result in unread else "scatter"
        assembler.run(f"{move}_{target.dtype.itemsize}", target.dtype)
        assembler.code[-1] = (assembler.code[-1][0], destination, (result,))
    assembler.join()
    instructions, temporaries = assembler.allocate(len(streams))

    itemsize = max(x.dtype.itemsize for _, x, _ in assembler.code)
    capacity = min(TEMPORARY_BYTES // (temporaries * itemsize), _BLOCK) // 16 * 16 if temporaries else 16 * _BLOCK
    if 1 + len(streams) + temporaries > MOST_REGISTERS or not capacity:
        raise Declined("the chain is too long")
    shape, strides = merge_axes(target.shape[:-1], [stream.strides[:-1] for stream in streams])
    if not shape:
        shape, strides = (1,), [(0,) for _ in streams]
    transposes = columns != 1 and any(operands[x.number].strides[-1] != 0 for x in unread)
    has_rows = any(stream is not operand for stream, operand in zip(streams, operands, strict=False))
    return {
        "outer_rank": len(shape) - 1,
        "outer_shape": list(shape[:-1]),
        "period": shape[-1],
        "stream_count": len(streams),
        "streams": [_stream(stream, rows) for stream, rows in zip(streams, strides, strict=True)],
        "instruction_count": len(instructions),
        "instructions": instructions,
        "temporary_count": temporaries,
        "itemsize": itemsize,
        "capacity": capacity,
        "width": min(capacity, _TRANSPOSING_WIDTH if transposes else _WIDEST if has_rows else capacity),
        "cycles": 2 * len(streams) + sum(1 if op.partition("_")[0] in _CHEAP else 12 for op, _, _ in assembler.code),
    }


def _as_row(planner: Planner, operand: Tensor) -> Tensor:
    """A constant scalar as a row of copies, which formulas read like any other operand. Anything else as it is."""
    resource = operand.buffer.resource
    if not (isinstance(resource, np.ndarray) and resource.size == 1):
        return operand
    row = planner.constant(Data(np.full(_WIDEST, resource.reshape(()))))
    return row._replace(shape=operand.shape, strides=(0,) * len(operand.shape))


def _stream(tensor: Tensor, row_strides: Shape) -> dict[str, Any]:
    *outer, row = (stride * tensor.dtype.itemsize for stride in row_strides)
    column = tensor.strides[-1] * tensor.dtype.itemsize
    return {"data": tensor, "outer_strides": outer, "row_stride": row, "column_stride": column}


def emit_map(planner: Planner, name: str, chain: Chain, operands: Sequence[Tensor], target: Tensor) -> None:
    """A step that runs `chain` by itself. With no links it copies its one operand."""
    tensors = [*(operand.broadcast_to(target.shape) for operand in operands), target]
    in_memory = sorted(range(len(target.shape)), key=lambda axis: -abs(sample(target.strides[axis])))
    tensors = [tensor.transpose(in_memory) for tensor in tensors]
    shape, strides = merge_axes(tensors[-1].shape, [tensor.strides for tensor in tensors])
    if not shape:
        shape, strides = (1,), [(1,) for _ in tensors]
    order = _block_axes_last(shape, strides)
    *sources, target = (
        t._replace(shape=shape, strides=s).transpose(order) for t, s in zip(tensors, strides, strict=True)
    )
    arguments = encode(planner, chain, None, sources, target)
    planner.emit("Map", name, chain=arguments, rows=product(target.shape[:-1]), columns=target.shape[-1])


def _block_axes_last(shape: Shape, strides: list[Shape]) -> list[int]:
    """A block's rows run along the axis on which an operand is contiguous, or else along one that is not short."""
    *outer, columns = range(len(shape))
    contiguous = [axis for axis in outer if any(operand[axis] == 1 and operand[columns] != 0 for operand in strides)]
    long_enough = [axis for axis in outer if sample(shape[axis] * shape[columns]) >= _BLOCK // 4]
    rows = (contiguous or long_enough or sorted(outer, key=lambda axis: sample(shape[axis])))[-1:]
    # Blocks that share any operand's cache lines should follow each other.
    others = [axis for axis in outer if axis not in rows]
    others.sort(key=lambda axis: -min((abs(sample(each[axis])) for each in strides if each[axis] != 0), default=0))
    return [*others, *rows, columns]
