"""Softmax and the norms of rows, and their gradients."""

from graphexec._kernels.norms import Normalisation
from graphexec.cpu import post_ops
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.norms import LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.plan.lowering import Call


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


@lowering(RowGradient)
def lower_norm_gradient(planner: CpuPlanner, op: RowGradient, call: Call) -> None:
    call.require(FLOAT32)
    upstream, known, *gain = map(planner.rows, call.inputs)
    planner.emit(
        "NormGradient",
        "norm gradient",
        upstream=upstream,
        upstream_stride=upstream.strides[0],
        known=known,
        known_stride=known.strides[0],
        gain=gain[0] if gain else None,
        out=planner.result(call.outputs[0]),
        rows=known.shape[0],
        columns=known.shape[1],
        **_fields(op.forward),
    )
