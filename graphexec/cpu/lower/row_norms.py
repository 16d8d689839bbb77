"""Softmax and the norms of rows, and their gradients."""

from typing import Any

from graphexec._kernels.nn.row_norms import Normalisation
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.reduce import emit_reduction
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.size import ceil_div, sample
from graphexec.ops.norms import GainGradient, LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Call

# These cut a sum of rows into segments for threads to share. The thread count may not, or results would depend on it.
_SEGMENTS = 64
_SHORTEST_SEGMENT = 8


def _fields(op: Softmax | LayerNorm | RMSNorm) -> dict[str, float]:
    if isinstance(op, Softmax):
        return {"kind": Normalisation.LOG_SOFTMAX if op.log else Normalisation.SOFTMAX}
    return {"kind": Normalisation.LAYER if isinstance(op, LayerNorm) else Normalisation.RMS, "epsilon": op.epsilon}


@lowering(Softmax, LayerNorm, RMSNorm, post_ops=True)
def lower_norm(planner: CpuPlanner, op: Softmax | LayerNorm | RMSNorm, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=False)
    x = planner.rows(call.inputs[0])
    planner.emit(
        "Norm",
        "norm",
        x=x,
        stride=x.strides[0],
        rows=x.shape[0],
        columns=x.shape[1],
        post=post_ops.encode(planner, call),
        **_fields(op),
    )


def _gradient_fields(planner: CpuPlanner, op: RowGradient | GainGradient, call: Call) -> dict[str, Any]:
    call.require(FLOAT32)
    upstream, known, *gain = map(planner.rows, call.inputs)
    return {
        "upstream": upstream,
        "upstream_stride": upstream.strides[0],
        "known": known,
        "known_stride": known.strides[0],
        "gain": gain[0] if gain else None,
        "rows": known.shape[0],
        "columns": known.shape[1],
        **_fields(op.forward),
    }


@lowering(RowGradient)
def lower_norm_gradient(planner: CpuPlanner, op: RowGradient, call: Call) -> None:
    fields = _gradient_fields(planner, op, call)
    planner.emit("NormGradient", "norm gradient", out=planner.result(call.outputs[0]), **fields)


@lowering(GainGradient)
def lower_gain_gradient(planner: CpuPlanner, op: GainGradient, call: Call) -> None:
    fields = _gradient_fields(planner, op, call)
    segment = max(sample(fields["rows"]) // _SEGMENTS, _SHORTEST_SEGMENT)
    sums = planner.scratch(TensorType(FLOAT32, (ceil_div(fields["rows"], segment), fields["columns"])))
    planner.emit("NormGradient", "gain gradient", out=sums, segment=segment, **fields)
    emit_reduction(planner, Reduce("sum", (0,)), {"x": sums}, sums.shape, (0, 1), call.outputs[0])
