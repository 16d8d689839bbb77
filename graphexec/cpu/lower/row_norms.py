"""Softmax and the norms of rows or of columns, and their gradients."""

from graphexec._kernels.nn.row_norms import Normalisation
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.lower.reduce import emit_reduction
from graphexec.cpu.passes.widening import before_widening
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import ceil_div, sample
from graphexec.ops.norms import ColumnNorm, GainGradient, LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.ops.reductions import Reduce
from graphexec.plan.lowering import Call, Declined, takes_post_ops

# These cut a sum of rows into segments for threads to share. The thread count may not, or results would depend on it.
_SEGMENTS = 64
_SHORTEST_SEGMENT = 8


def _kind(op: Softmax | LayerNorm | RMSNorm) -> tuple[int, float]:
    """And its epsilon."""
    if isinstance(op, Softmax):
        return Normalisation.LOG_SOFTMAX if op.log else Normalisation.SOFTMAX, 0
    return Normalisation.LAYER if isinstance(op, LayerNorm) else Normalisation.RMS, op.epsilon


@takes_post_ops
def lower_norm(planner: CpuPlanner, op: Softmax | LayerNorm | RMSNorm, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=False)
    x = planner.rows(before_widening(call.inputs[0]))
    kind, epsilon = _kind(op)
    arguments = structs.Norm(
        kind=kind,
        epsilon=epsilon,
        x=x,
        itemsize=x.dtype.itemsize,
        is_bfloat16=x.dtype.name == "bfloat16",
        stride=x.strides[0],
        rows=x.shape[0],
        columns=x.shape[1],
        post=post_ops.encode(planner, call),
    )
    planner.emit("norm", arguments)


@takes_post_ops
def lower_column_norm(planner: CpuPlanner, op: ColumnNorm, call: Call) -> None:
    call.require(FLOAT32)
    post_ops.check(call, in_place=False)
    x = planner.laid_out(before_widening(call.inputs[0]), lambda tensor: tensor.has_contiguous_rows)
    kind, epsilon = _kind(op.of_rows)
    arguments = structs.ColumnNorm(
        kind=kind,
        epsilon=epsilon,
        x=x,
        itemsize=x.dtype.itemsize,
        is_bfloat16=x.dtype.name == "bfloat16",
        matrix_stride=x.strides[0],
        row_stride=x.strides[1],
        matrices=x.shape[0],
        rows=x.shape[1],
        columns=x.shape[2],
        post=post_ops.encode(planner, call),
    )
    planner.emit("column norm", arguments)


class BothGradients(Op):
    """`RowGradient` and `GainGradient`, in one pass over their operands."""

    forward: RMSNorm | LayerNorm
    folds = False

    def infer(self, upstream: Value, x: Value, *gain: Value) -> tuple[TensorType, ...]:
        return x.type, GainGradient(self.forward).infer(upstream, x)


def _gradient(planner: CpuPlanner, forward: Softmax | LayerNorm | RMSNorm, call: Call) -> structs.NormGradient:
    upstream, known, *gain = map(planner.rows, call.inputs)
    kind, epsilon = _kind(forward)
    return structs.NormGradient(
        kind=kind,
        epsilon=epsilon,
        upstream=upstream,
        upstream_stride=upstream.strides[0],
        known=known,
        known_stride=known.strides[0],
        gain=gain[0] if gain else None,
        rows=known.shape[0],
        columns=known.shape[1],
    )


def _emit_with_gain(planner: CpuPlanner, name: str, gradient: structs.NormGradient, of_gain: Value) -> None:
    segment = max(sample(gradient.rows) // _SEGMENTS, _SHORTEST_SEGMENT)
    sums = planner.scratch(TensorType(FLOAT32, (ceil_div(gradient.rows, segment), gradient.columns)))
    planner.emit(name, gradient.replace(of_gain=sums, segment=segment))
    emit_reduction(planner, Reduce("sum", (0,)), structs.Reduce(x=sums), sums.shape, (0, 1), of_gain)


def lower_shared_pass(planner: CpuPlanner, op: RowGradient | GainGradient, call: Call) -> None:
    call.require(FLOAT32)
    siblings = {node.op: node for node in planner.graph.nodes_on(call.inputs[:2])}
    of_x = siblings.get(RowGradient(op.forward))
    if isinstance(op.forward, Softmax) or not of_x or GainGradient(op.forward) not in siblings:
        raise Declined("not a norm whose operand and gain both need a gradient")
    if isinstance(op, RowGradient) and of_x is not call.outputs[0].node:
        raise Declined("the gradient with another gain shares the pass")
    both = planner.graph.apply(BothGradients(op.forward), of_x.inputs)
    planner.alias(call.outputs[0], planner.tensor(both[isinstance(op, GainGradient)]))


def lower_both_gradients(planner: CpuPlanner, op: BothGradients, call: Call) -> None:
    of_x, of_gain = call.outputs
    gradient = _gradient(planner, op.forward, call).replace(out=planner.result(of_x))
    _emit_with_gain(planner, "norm and gain gradient", gradient, of_gain)


def lower_norm_gradient(planner: CpuPlanner, op: RowGradient, call: Call) -> None:
    call.require(FLOAT32)
    planner.emit("norm gradient", _gradient(planner, op.forward, call).replace(out=planner.result(call.outputs[0])))


def lower_gain_gradient(planner: CpuPlanner, op: GainGradient, call: Call) -> None:
    call.require(FLOAT32)
    _emit_with_gain(planner, "gain gradient", _gradient(planner, op.forward, call), call.outputs[0])
