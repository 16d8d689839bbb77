"""Describes a chain of formulas to the kernels: its streams, its instructions and the size of its blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec._kernels.chain import MOST_REGISTERS, TEMPORARY_BYTES
from graphexec.cpu.assembler import Assembler, Variable
from graphexec.ir.data import Data
from graphexec.ir.dtypes import DType
from graphexec.ir.size import Shape, product, sample
from graphexec.ops.fused import Chain
from graphexec.plan.lowering import Declined, Planner
from graphexec.plan.tensor import Tensor, merge_axes

_BLOCK = 1024  # elements: enough to hide an instruction's dispatch, and few enough that temporaries stay in L1
_WIDEST = 1024  # columns of a block
_TRANSPOSING_WIDTH = 64  # leaves a block 16 rows, which is a whole vector of a transposed operand
_CHEAP = frozenset({"add", "subtract", "multiply", "minimum", "maximum", "gather", "scatter", "cast", "where"})


def check(chain: Chain, sources: Sequence[DType]) -> None:
    """Decline unless every formula of `chain` has a kernel for its dtypes."""
    assembler, variables = Assembler(), [Variable("head", 0, dtype) for dtype in sources]
    for link in chain:
        variables.append(assembler.apply(link.op, [variables[source] for source in link.sources]))


def encode(
    planner: Planner, chain: Chain, head: DType | None, operands: Sequence[Tensor], target: Tensor
) -> dict[str, Any]:
    """The Chain struct. The target's last axis is the columns, and the operands have the target's shape."""
    streams = [*(_as_row(planner, operand) for operand in operands), target]
    columns = target.shape[-1]
    assembler = Assembler()
    variables = [Variable("stream", index, operand.dtype) for index, operand in enumerate(operands)]
    pairs = zip(variables, streams, operands, strict=False)
    strided = {x for x, stream, operand in pairs if stream is operand and not operand.has_contiguous_rows}
    variables = variables if head is None else [Variable("head", 0, head), *variables]

    def read(source: int) -> Variable:
        x = variables[source]
        if x in strided:
            variables[source] = assembler.run(f"gather_{x.dtype.itemsize}", x.dtype, x)
        return variables[source]

    for link in chain:
        variables.append(assembler.apply(link.op, [read(source) for source in link.sources]))
    result, destination = variables[-1], Variable("stream", len(operands), target.dtype)
    if not (assembler.code and assembler.code[-1].result == result and target.has_contiguous_rows):
        move = "gather" if result in strided else "scatter"
        assembler.run(f"{move}_{target.dtype.itemsize}", target.dtype, result)
    assembler.redirect(destination)
    assembler.join()
    instructions, temporaries = assembler.allocate(len(streams))

    itemsize = max(x.dtype.itemsize for _, x, _ in assembler.code)
    capacity = min(TEMPORARY_BYTES // (temporaries * itemsize), _BLOCK) // 16 * 16 if temporaries else 16 * _BLOCK
    if 1 + len(streams) + temporaries > MOST_REGISTERS or not capacity:
        raise Declined("the chain is too long")
    shape, strides = merge_axes(target.shape[:-1], [stream.strides[:-1] for stream in streams])
    if not shape:
        shape, strides = (1,), [(0,) for _ in streams]
    transposes = columns != 1 and any(operands[x.number].strides[-1] != 0 for x in strided)
    has_rows = any(stream is not operand for stream, operand in zip(streams, operands, strict=False))
    widest = _WIDEST if has_rows else capacity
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
        "width": min(capacity, _TRANSPOSING_WIDTH if transposes else widest),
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
    return [*(axis for axis in outer if axis not in rows), *rows, columns]
