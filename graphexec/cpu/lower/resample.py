"""Resampling, two neighbouring axes at a time."""

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.chain import post_ops
from graphexec.cpu.passes.widening import before_widening
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, INT64, UINT8, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, product, sample
from graphexec.ops.resample import Blend, Pick
from graphexec.ops.views import broadcast_to, moveaxis, reshape, transpose
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.tensor import Tensor

_FEW_TAPS = 4
_GROWTH_TO_TRANSPOSE_FIRST = 8


def _table(
    planner: CpuPlanner, length: Dim, positions: Value | None = None, weights: Value | None = None
) -> structs.Table:
    if positions is None:
        return structs.Table(length=length, outputs=length)
    return structs.Table(
        length=length,
        outputs=positions.shape[0],
        taps=product(positions.shape[1:]),
        positions=planner.dense(positions),
        weights=None if weights is None else planner.dense(weights),
    )


def _with_rows(planner: CpuPlanner, operand: Value, shape: Shape, axis: int) -> Tensor:
    """`operand` broadcast to `shape`, with the axes from `axis` on as one."""
    leading = ((1,) * (len(shape) - operand.ndim) + operand.shape)[:axis]
    columns = product(shape[axis:])
    rows = reshape(broadcast_to(operand, (*leading, *shape[axis:])), (*leading, columns))
    return planner.tensor(rows).broadcast_to((*shape[:axis], columns))


@takes_post_ops
def lower_long_filter(planner: CpuPlanner, op: Blend, call: Call) -> None:
    """Many taps along a line of narrow pixels, as shrinking with antialiasing has, would leave vectors mostly empty.

    So the other axes shrink first, and the rest is transposed to make each tap a long run.
    """
    call.require(FLOAT32, INT64, UINT8)
    x, *flat = call.inputs
    (output,) = call.outputs
    count = len(op.axes)
    *earlier, last = op.axes
    *positions, last_positions = flat[:count]
    *weights, last_weights = flat[count:]
    if sample(last_weights.shape[1]) <= _FEW_TAPS or sample(product(x.shape[last + 1 :])) >= VECTOR_LANES:
        raise Declined("few taps, or wide pixels")
    if sample(product(output.shape[:last]) * product(x.shape[last + 1 :])) < VECTOR_LANES:
        raise Declined("too few lines to fill a vector")
    x = Blend(tuple(earlier))(x, *positions, *weights) if earlier else x
    blended = Blend((0,))(moveaxis(x, last, 0), last_positions, last_weights)
    post_ops.apply_apart(planner, call, moveaxis(blended, 0, last))


@takes_post_ops
def lower_enlargement_to_nchw(planner: CpuPlanner, op: Pick | Blend, call: Call) -> None:
    """A segmenter's scores are transposed into its output while they are still small."""
    x, *tables = call.inputs
    (output,) = call.outputs
    nchw = (0, x.ndim - 1, *range(1, x.ndim - 1))
    place = planner.output_places.get(output)
    if not (place and x.ndim > 2 and place.shape == output.shape and place.transpose(nchw).is_dense):
        raise Declined("the result is not an NCHW output")
    is_spatial = set(op.axes) <= set(range(1, x.ndim - 1))
    if call.chain or not is_spatial or sample(output.size) < _GROWTH_TO_TRANSPOSE_FIRST * sample(x.size):
        raise Declined("not an enlargement by itself")
    planes = type(op)(tuple(axis + 1 for axis in op.axes))(transpose(x, nchw), *tables)
    post_ops.apply_apart(planner, call, moveaxis(planes, 1, -1))


@takes_post_ops
def lower_resample(planner: CpuPlanner, op: Pick | Blend, call: Call) -> None:
    x, *flat = call.inputs
    (output,) = call.outputs
    count = len(op.axes)
    dtype = op.infer(*call.inputs).dtype
    if dtype != FLOAT32 and (isinstance(op, Blend) or call.chain or dtype.hasobject):
        raise Declined(f"no kernel for {x.dtype}")
    post_ops.check(call, in_place=False)
    tables = {axis: flat[index::count] for index, axis in enumerate(op.axes)}
    last = op.axes[-1]
    together = op.axes[-2:] if last - 1 in tables else op.axes[-1:]
    if earlier := op.axes[: -len(together)]:
        kinds = zip(*(tables[axis] for axis in earlier), strict=True)  # the positions, then any weights
        x = type(op)(earlier)(x, *(table for kind in kinds for table in kind))
    axes = [_table(planner, x.shape[axis], *tables[axis]) for axis in together]
    channels = product(x.shape[last + 1 :])
    if len(axes) == 1:  # pixels may serve as lines, which threads can share
        is_wide = sample(channels) >= (1 if isinstance(op, Blend) else 4) * VECTOR_LANES
        is_one_line = isinstance(op, Blend) and not call.chain and sample(product(x.shape[:last])) == 1
        axes.insert(int(is_wide or is_one_line), _table(planner, 1))
    shrinks = isinstance(op, Blend) and sample(axes[0].outputs) < sample(axes[0].length)
    x = before_widening(x) if shrinks else x.astype(dtype)
    out = planner.result(output)
    # Post-ops take whole lines as their rows, if pixels would be too short.
    row_axis = output.ndim - 1
    if sample(output.shape[-1]) < VECTOR_LANES:
        row_axis = last if axes[1].positions else last + 1
    operands = [_with_rows(planner, y, output.shape, row_axis) for y in call.operands]
    rows = Tensor.dense(out.buffer, TensorType(out.dtype, (*output.shape[:row_axis], product(output.shape[row_axis:]))))
    arguments = structs.Resample(
        x=planner.dense(x),
        out=out,
        chain=chains.encode(call.chain, FLOAT32, operands, rows) if call.chain else None,
        columns=rows.shape[-1],
        is_staged=output.dtype != dtype,
        images=product(x.shape[: together[0]]),
        down=axes[0],
        across=axes[1],
        channels=channels,
        itemsize=x.dtype.itemsize,
        is_bfloat16=x.dtype.name == "bfloat16",
        goes_down_first=shrinks,
        blends=isinstance(op, Blend),
    )
    planner.emit(op.name.lower(), arguments)
