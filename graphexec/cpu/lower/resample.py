"""Resampling, two neighbouring axes at a time."""

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, INT64
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, product, sample
from graphexec.ops.resample import Blend, Pick
from graphexec.ops.views import moveaxis
from graphexec.plan.lowering import Call, Declined, takes_post_ops

_FEW_TAPS = 4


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


@takes_post_ops
def lower_long_filter(planner: CpuPlanner, op: Blend, call: Call) -> None:
    """Many taps along a line of narrow pixels, as shrinking with antialiasing has, would leave vectors mostly empty.

    So the other axes shrink first, and the rest is transposed to make each tap a long run.
    """
    call.require(FLOAT32, INT64)
    (x, *flat), (output,), count = call.inputs, call.outputs, len(op.axes)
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
def lower_resample(planner: CpuPlanner, op: Pick | Blend, call: Call) -> None:
    (x, *flat), (output,), count = call.inputs, call.outputs, len(op.axes)
    if x.dtype != FLOAT32 and (isinstance(op, Blend) or call.chain or x.dtype.hasobject):
        raise Declined(f"no kernel for {x.dtype}")
    post_ops.check(call, in_place=False)
    tables, last = {axis: flat[index::count] for index, axis in enumerate(op.axes)}, op.axes[-1]
    together = op.axes[-2:] if last - 1 in tables else op.axes[-1:]
    if earlier := op.axes[: -len(together)]:
        kinds = zip(*(tables[axis] for axis in earlier), strict=True)  # the positions, then any weights
        x = type(op)(earlier)(x, *(table for kind in kinds for table in kind))
    axes = [_table(planner, x.shape[axis], *tables[axis]) for axis in together]
    channels = product(x.shape[last + 1 :])
    if len(axes) == 1:  # wide pixels serve as lines, which threads can share
        axes.insert(int(sample(channels) >= 4 * VECTOR_LANES), _table(planner, 1))
    out, operands = planner.result(output), [planner.tensor(y).broadcast_to(output.shape) for y in call.operands]
    arguments = structs.Resample(
        x=planner.dense(x),
        out=out,
        chain=chains.encode(call.chain, FLOAT32, operands, out) if call.chain else None,
        columns=output.shape[-1],
        is_staged=output.dtype != x.dtype,
        images=product(x.shape[: together[0]]),
        down=axes[0],
        across=axes[1],
        channels=channels,
        itemsize=x.dtype.itemsize,
        blends=isinstance(op, Blend),
    )
    planner.emit(op.name.lower(), arguments)
