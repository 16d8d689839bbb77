"""Describes a chain of formulas to the kernels: its streams, its instructions and the size of its blocks."""

from collections.abc import Sequence

from graphexec._kernels.elementwise.chain import MOST_REGISTERS, TEMPORARY_BYTES
from graphexec.cpu import structs
from graphexec.cpu.chain.assembler import Assembler, Variable
from graphexec.ir.dtypes import DType
from graphexec.ir.size import Shape, product, sample
from graphexec.ops.fused import Chain
from graphexec.plan.lowering import Declined, Planner
from graphexec.plan.tensor import Tensor, merge_axes

_BLOCK = 1024  # elements: enough to hide an instruction's dispatch, and few enough that temporaries stay in L1
_SHORT_ROW = 16  # columns; fewer would leave much of each vector empty
_TRANSPOSING_WIDTH = 64  # leaves a block 16 rows, which is a whole vector of a transposed operand
_LEAST_TRANSPOSED = 32  # elements of a block; fewer would not repay its dispatch
_CHEAP = frozenset({"add", "subtract", "multiply", "minimum", "maximum", "gather", "scatter", "cast", "where"})


def check(chain: Chain, sources: Sequence[DType]) -> None:
    """Decline unless every formula of `chain` has a kernel for its dtypes."""
    assembler = Assembler()
    variables = [Variable("head", 0, dtype) for dtype in sources]
    for link in chain:
        variables.append(assembler.apply(link.op, [variables[source] for source in link.sources]))


def encode(chain: Chain, head: DType | None, operands: Sequence[Tensor], target: Tensor | None) -> structs.Chain:
    """All the tensors have one shape, whose last axis is the columns.

    With no `target`, the result goes where a head would be.
    """
    streams = [*operands, target] if target else list(operands)
    *outer, columns = streams[0].shape
    shape, strides = merge_axes(tuple(outer), [stream.strides[:-1] for stream in streams])
    if not shape:
        shape = (1,)
        strides = [(0,) for _ in streams]
    packs_rows = bool(head is None and chain and isinstance(columns, int) and 1 < columns < _SHORT_ROW)
    variables = []
    strided = set()
    for index, (stream, (*_, row_stride)) in enumerate(zip(streams, strides, strict=True)):
        lies_in_order = stream.has_contiguous_rows and (row_stride == columns or not packs_rows)
        repeats = not lies_in_order and stream.strides[-1] == 0 and (row_stride == 0 or not packs_rows)
        variables.append(Variable("stream", index, stream.dtype, repeats))
        if not lies_in_order:
            strided.add(variables[-1])
    destination = variables[-1] if target else Variable("head", 0, chain[-1].op.dtype)
    sources = [*([] if head is None else [Variable("head", 0, head)]), *variables[: len(operands)]]
    assembler = _assemble(chain, sources, destination, strided)
    instructions, temporaries = assembler.allocate(len(streams), packs_rows)

    itemsize = max(x.dtype.itemsize for _, x, _ in assembler.code)
    capacity = min(TEMPORARY_BYTES // (temporaries * itemsize), _BLOCK) // 16 * 16 if temporaries else 16 * _BLOCK
    if 1 + len(streams) + temporaries > MOST_REGISTERS or not capacity:
        raise Declined("the chain is too long")
    transposes = columns != 1 and any(x.strides[-1] not in (0, 1) for x in operands)
    return structs.Chain(
        outer_rank=len(shape) - 1,
        outer_shape=shape[:-1],
        period=shape[-1],
        stream_count=len(streams),
        streams=[_stream(stream, rows) for stream, rows in zip(streams, strides, strict=True)],
        instruction_count=len(instructions),
        instructions=instructions,
        temporary_count=temporaries,
        itemsize=itemsize,
        capacity=capacity,
        width=min(capacity, _TRANSPOSING_WIDTH) if transposes else capacity,
        cycles=2 * len(streams) + sum(1 if op.partition("_")[0] in _CHEAP else 12 for op, _, _ in assembler.code),
        packs_rows=packs_rows,
    )


def _assemble(chain: Chain, sources: list[Variable], destination: Variable, strided: set[Variable]) -> Assembler:
    """Only a copy can read or write the `strided` streams."""
    assembler = Assembler()
    variables = list(sources)

    def read(source: int) -> Variable:
        if (x := variables[source]) in strided:
            variables[source] = assembler.run(f"gather_{x.dtype.itemsize}", x.dtype, x)
        return variables[source]

    for link in chain:
        variables.append(assembler.apply(link.op, [read(source) for source in link.sources]))
    result = variables[-1]
    if not assembler.code or assembler.code[-1].result != result or destination in strided:
        move = "gather" if result.home == "stream" else "scatter"
        assembler.run(f"{move}_{result.dtype.itemsize}", result.dtype, result)
    assembler.redirect(destination)
    assembler.join()
    assembler.absorb()
    return assembler


def _stream(tensor: Tensor, row_strides: Shape) -> structs.Stream:
    *outer, row = (stride * tensor.dtype.itemsize for stride in row_strides)
    column = tensor.strides[-1] * tensor.dtype.itemsize
    return structs.Stream(data=tensor, outer_strides=outer, row_stride=row, column_stride=column)


def emit_map(planner: Planner, name: str, chain: Chain, operands: Sequence[Tensor], target: Tensor) -> None:
    """A step that runs `chain` by itself. With no links it copies its one operand."""
    tensors = [*(operand.broadcast_to(target.shape) for operand in operands), target]
    tensors = merged([tensor.transpose(target.memory_order) for tensor in tensors])
    order = _block_axes_last(tensors[0].shape, [tensor.strides for tensor in tensors])
    *sources, target = (tensor.transpose(order) for tensor in tensors)
    arguments = structs.Map(
        chain=encode(chain, None, sources, target),
        rows=product(target.shape[:-1]),
        columns=target.shape[-1],
        copied_bytes=0 if chain else target.dtype.itemsize,
    )
    planner.emit(name, arguments)


def merged(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one shape, in the fewest axes, but at least one."""
    shape, strides = merge_axes(tensors[0].shape, [tensor.strides for tensor in tensors])
    return [
        tensor._replace(shape=shape or (1,), strides=own or (1,)) for tensor, own in zip(tensors, strides, strict=True)
    ]


def _block_axes_last(shape: Shape, strides: list[Shape]) -> list[int]:
    """A block's rows run along the axis on which an operand is contiguous, or else along one that is not short."""
    *outer, columns = range(len(shape))
    contiguous = [axis for axis in outer if any(operand[axis] == 1 and operand[columns] != 0 for operand in strides)]
    contiguous = [axis for axis in contiguous if sample(shape[axis] * shape[columns]) >= _LEAST_TRANSPOSED]
    long_enough = [axis for axis in outer if sample(shape[axis] * shape[columns]) >= _BLOCK // 4]
    rows = (contiguous or long_enough or sorted(outer, key=lambda axis: sample(shape[axis])))[-1:]
    return [*(axis for axis in outer if axis not in rows), *rows, columns]
