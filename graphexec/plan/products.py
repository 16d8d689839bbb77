"""Matrix products and convolutions as stacks of plain matrices, and one that is better as none."""

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, product
from graphexec.ops import reductions
from graphexec.ops.fused import Fused
from graphexec.ops.views import reshape, swapaxes
from graphexec.ops.windows import Conv
from graphexec.plan.lowering import Call, Declined, Planner, takes_post_ops
from graphexec.plan.tensor import Tensor, merge_axes

_FEWEST_CHANNELS = 16  # to fill a vector


def merge_rows(a: Tensor, b: Tensor, result: Shape) -> tuple[Shape, Shape, Shape]:
    """The fewest axes that walk the result's rows, with the strides of A and of B. B is the same along the last."""
    *batch, rows, _ = result
    a_strides = a.broadcast_to((*batch, rows, a.shape[-1])).strides[:-1]
    b_strides = (*b.broadcast_to((*batch, *b.shape[-2:])).strides[:-2], 0)
    shape, (a_strides, b_strides) = merge_axes((*batch, rows), [a_strides, b_strides])
    if not shape or b_strides[-1] != 0:
        return (*shape, 1), (*a_strides, 0), (*b_strides, 0)
    return shape, a_strides, b_strides


def is_pointwise(op: Conv) -> bool:
    """Whether the convolution is a matrix product of its pixels."""
    return op.groups == 1 and all((s.taps, s.stride, s.before, s.after) == (1, 1, 0, 0) for s in op.window)


def filter_stack(filters: Value, groups: int) -> Value:
    """A convolution's weights as (groups, taps x channels, filters)."""
    return swapaxes(reshape(filters, (product(filters.shape[:-1]), groups, filters.shape[-1] // groups)), 0, 1)


@takes_post_ops
def lower_lone_filter(planner: Planner, op: Conv, call: Call) -> None:
    """One filter would fill one lane of a product's vectors. A depthwise convolution fills them with channels."""
    call.require(FLOAT32)
    x, weights = call.inputs
    *taps, channels, filters = weights.shape
    if filters != 1 or not isinstance(channels, int) or channels < _FEWEST_CHANNELS:
        raise Declined("not one filter on many channels")
    total = reductions.sum(Conv(op.window, channels)(x, reshape(weights, (*taps, 1, channels))), -1, keepdims=True)
    result = Fused(None, 0, call.chain)(total, *call.operands) if call.chain else total
    planner.alias(call.outputs[0], planner.tensor(result))
