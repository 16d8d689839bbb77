"""Linear attention."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.linear_attention import LinearAttention
from graphexec.plan.lowering import Call


def lower_linear_attention(planner: CpuPlanner, op: LinearAttention, call: Call) -> None:
    call.require(FLOAT32)
    q, k, v, decay, rate, past = map(planner.dense, call.inputs)
    batch, tokens, heads, queries, depth = q.shape
    arguments = structs.LinearAttention(
        q=q,
        k=k,
        v=v,
        decay=decay,
        rate=rate,
        past=past,
        out=planner.result(call.outputs[0]),
        present=planner.result(call.outputs[1]),
        batch=batch,
        tokens=tokens,
        heads=heads,
        queries=queries,
        depth=depth,
        width=v.shape[3],
        delta=op.delta,
    )
    planner.emit("linear attention", arguments)
