"""Softmax and the norms of rows."""

from graphexec._kernels.norms import Normalisation
from graphexec.cpu import post_ops
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.norms import LayerNorm, RMSNorm, Softmax
from graphexec.plan.lowering import Call


@lowering(Softmax, LayerNorm, RMSNorm, post_ops=True)
def lower_norm(planner: CpuPlanner, op: Softmax | LayerNorm | RMSNorm, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=True)
    if isinstance(op, Softmax):
        kind, epsilon = Normalisation.LOG_SOFTMAX if op.log else Normalisation.SOFTMAX, 0.0
    else:
        kind, epsilon = Normalisation.LAYER if isinstance(op, LayerNorm) else Normalisation.RMS, op.epsilon
    x = planner.rows(call.inputs[0])
    planner.emit(
        "Norm",
        "norm",
        kind=kind,
        epsilon=epsilon,
        x=x,
        stride=x.strides[0],
        rows=x.shape[0],
        columns=x.shape[1],
        post=post_ops.encode(planner, call),
    )
