"""How each op is spelt in ONNX. A rule is builder code, so it may use any other op; a composite op needs none."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from graphexec.ir import size
from graphexec.ir.dtypes import BOOL, FLOAT64, INT32, INT64, TensorType, is_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ops import formulas as f
from graphexec.ops.backward.conv import patches
from graphexec.ops.backward.pool import MaxPoolIndices
from graphexec.ops.elementwise import Elementwise, Formula, cast
from graphexec.ops.functional.counting import ones_like
from graphexec.ops.functional.spatial import channels_first, channels_last
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Iota, Pad, Take, iota, pad_constant
from graphexec.ops.norms import LayerNorm, Softmax
from graphexec.ops.ordering import Accumulate, ArgReduce, TopK, argmax, cumsum
from graphexec.ops.reductions import Reduce, identity
from graphexec.ops.rnn import CELLS, Recurrence
from graphexec.ops.scatter import Scatter, TakeAlong, take_along_axis
from graphexec.ops.views import Reshape, View, broadcast_to, reshape, squeeze, swapaxes, transpose
from graphexec.ops.windows import Conv, Pool, Slide, Window

OPSET = 21


class OnnxOp(Op):
    """A node of the file. `omitted` are the places of the optional inputs that it leaves out."""

    type: str
    attributes: tuple[tuple[str, Any], ...]
    results: tuple[TensorType, ...]
    omitted: tuple[int, ...] = ()
    folds = False

    def infer(self, *inputs: Value) -> tuple[TensorType, ...]:
        return self.results


def onnx_op(op_type: str, like: Value | TensorType, *inputs: Value, **attributes: Any) -> Value:
    """A node whose one result has the dtype and shape of `like`."""
    return OnnxOp(op_type, tuple(attributes.items()), (TensorType(like.dtype, like.shape),))(*inputs)


Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type[Op], Callable[..., Any]] = {}


def _rule(op: type[Op]) -> Callable[[Rule], Rule]:
    """A rule takes the op, its results as it would have been, and its operands."""
    return lambda rule: _RULES.setdefault(op, rule)  # type: ignore[return-value]


def has_rule(op: Op) -> bool:
    return type(op) in _RULES


def lower(op: Op, results: Sequence[Value], inputs: Sequence[Value]) -> tuple[Value, ...]:
    return as_tuple(_RULES[type(op)](op, *results, *inputs))


def _trunc_divide(a: Value, b: Value) -> Value:
    if is_float(a.dtype):
        return f.sign(a / b) * f.floor(abs(a / b))
    return _unless_by_zero("Div", a, b)


def _floor_divide(a: Value, b: Value) -> Value:
    quotient = f.trunc_divide(a - a % b, b) if not is_float(a.dtype) else f.rint((a - a % b) / b)
    return f.where(f.equal(b, 0), a / b, quotient) if is_float(a.dtype) else quotient


def _fmod(a: Value, b: Value) -> Value:
    return (
        onnx_op("Mod", a + b, a, b, fmod=1) if is_float(a.dtype) else a - f.trunc_divide(a, b) * b - a * f.equal(b, 0)
    )


def _remainder(a: Value, b: Value) -> Value:
    if not is_float(a.dtype):
        return _unless_by_zero("Mod", a, b)
    rest = f.fmod(a, b)
    return f.where(f.sign(rest) * f.sign(b) < 0, rest + b, rest)


def _unless_by_zero(op_type: str, a: Value, b: Value) -> Value:
    if b.scalar:
        return onnx_op(op_type, a + b, a, b)
    return f.where(f.equal(b, 0), 0, onnx_op(op_type, a + b, a, f.where(f.equal(b, 0), 1, b)))


def _shift(direction: str, x: Value, count: Value) -> Value:
    """ONNX shifts only unsigned integers, so a negative one is flipped around its shift to the right."""
    flips = -(x < 0).astype(x.dtype) if direction == "RIGHT" and x.dtype.kind == "i" else x.graph.constant(0, x.dtype)
    bits, steps = (x ^ flips).astype(np.uint64), count.astype(np.uint64)
    return onnx_op("BitShift", bits + steps, bits, steps, direction=direction).astype(x.dtype) ^ flips


def _log1p(x: Value) -> Value:
    """Near 0, the ratio makes up for what rounding 1 + x loses."""
    rounded = 1 + x
    return f.where(f.equal(rounded, 1), x, f.log(rounded) * f.where(abs(x) < 1, x / (rounded - 1), 1))


_SAME_NAME = "add abs sign floor ceil sqrt equal less where exp log erf tanh sin cos tan sinh cosh sigmoid softplus"
_NAMES = {name: name.capitalize() for name in _SAME_NAME.split()}
_NAMES |= {f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_NAMES |= {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg", "rint": "Round"}
_NAMES |= {"minimum": "Min", "maximum": "Max", "less_equal": "LessOrEqual"}
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_SPELT_OUT: dict[Formula, Callable[..., Value]] = {
    f.not_equal: lambda a, b: ~f.equal(a, b),
    f.trunc_divide: _trunc_divide,
    f.floor_divide: _floor_divide,
    f.fmod: _fmod,
    f.remainder: _remainder,
    f.left_shift: lambda x, count: _shift("LEFT", x, count),
    f.right_shift: lambda x, count: _shift("RIGHT", x, count),
    f.expm1: lambda x: f.tanh(x / 2) * (f.exp(x) + 1),
    f.log1p: _log1p,
    f.erfc: lambda x: 1 - f.erf(x),
    f.gelu_erf: lambda x: onnx_op("Gelu", x, x),
    f.gelu_tanh: lambda x: onnx_op("Gelu", x, x, approximate="tanh"),
}


def _widely_run(x: Value) -> Value:
    """Runtimes do little arithmetic on booleans and small integers."""
    return x.astype(INT32) if x.dtype.itemsize < 4 and not is_float(x.dtype) else x


@_rule(Elementwise)
def _elementwise(op: Elementwise, y: Value, *operands: Value) -> Value:
    formula = op.formula
    dtype = operands[-1].dtype
    if formula is cast:
        return onnx_op("Cast", y, *operands, to=helper.np_dtype_to_tensor_dtype(op.dtype))
    if formula.name in _LOGIC:
        return onnx_op(("" if dtype == BOOL else "Bitwise") + _LOGIC[formula.name], y, *operands)
    if _widely_run(operands[-1]).dtype != dtype:
        conditions = int(formula is f.where)
        return formula(*operands[:conditions], *map(_widely_run, operands[conditions:])).astype(op.dtype)
    if formula is f.maximum and is_float(dtype) and operands[1].ndim == 0 and operands[1].scalar == 0:
        return onnx_op("Relu", y, operands[0])
    if formula.name in _NAMES:
        return onnx_op(_NAMES[formula.name], y, *operands)
    return _SPELT_OUT.get(formula, op.expand)(*operands)


@_rule(Reshape)
def _reshape(op: Reshape, y: Value, x: Value) -> Value:
    return onnx_op("Reshape", y, x, x.graph.sizes(op.shape), allowzero=1)


@_rule(View)
def _view(op: View, y: Value, x: Value) -> Value:
    sizes = x.graph.sizes
    followed = {walk.source: walk for walk in op.walks if walk.source is not None}
    counts = tuple(followed[axis].length if axis in followed else 1 for axis in range(x.ndim))
    steps = [followed[axis].step if axis in followed else 1 for axis in range(x.ndim)]
    if counts != x.shape:
        starts = [start + (n - 1) * min(step, 0) for start, n, step in zip(op.starts, counts, steps, strict=True)]
        ends = [start + n * abs(step) for start, n, step in zip(starts, counts, steps, strict=True)]
        bounds = map(sizes, (starts, ends, range(x.ndim), [abs(step) for step in steps]))
        x = onnx_op("Slice", TensorType(x.dtype, counts), x, *bounds)
    if backwards := [axis for axis, step in enumerate(steps) if step < 0]:
        last, beyond = sizes([-1] * len(backwards)), sizes([np.iinfo(INT64).min] * len(backwards))
        x = onnx_op("Slice", x, x, last, beyond, sizes(backwards), last)
    if list(followed) != sorted(followed):
        order = (*followed, *(axis for axis in range(x.ndim) if axis not in followed))
        x = onnx_op("Transpose", TensorType(x.dtype, tuple(counts[axis] for axis in order)), x, perm=order)
    x = reshape(x, [1 if walk.source is None else walk.length for walk in op.walks])
    return x if x.shape == y.shape else onnx_op("Expand", y, x, sizes(y.shape))


@_rule(Iota)
def _iota(op: Iota, y: Value) -> Value:
    return onnx_op("Range", y, *map(y.graph.sizes, (0, op.count, 1)))


@_rule(Concat)
def _concat(op: Concat, y: Value, *parts: Value) -> Value:
    return onnx_op("Concat", y, *parts, axis=op.axis)


@_rule(Pad)
def _pad(op: Pad, y: Value, x: Value, fill: Value) -> Value:
    return onnx_op("Pad", y, x, x.graph.sizes([pair[end] for end in (0, 1) for pair in op.widths]), fill)


@_rule(Take)
def _take(op: Take, y: Value, x: Value, indices: Value) -> Value:
    return onnx_op("Gather", y, x, indices.astype(INT64), axis=op.axis)


@_rule(TakeAlong)
def _take_along(op: TakeAlong, y: Value, x: Value, indices: Value) -> Value:
    return onnx_op("GatherElements", y, x, indices.astype(INT64), axis=op.axis)


@_rule(Scatter)
def _scatter(op: Scatter, y: Value, x: Value, indices: Value, updates: Value) -> Value:
    return onnx_op("ScatterElements", y, x, indices.astype(INT64), updates, axis=op.axis, reduction=op.combine)


@_rule(Reduce)
def _reduce(op: Reduce, y: Value, x: Value) -> Value:
    if x.dtype != BOOL and (wide := _widely_run(x)) is not x:
        return op(wide).astype(x.dtype)
    if x.dtype.kind == "u" and op.kind in ("sum", "prod"):  # which wrap to the same bits
        return op(x.astype(INT64)).astype(x.dtype)
    return onnx_op(f"Reduce{op.kind.capitalize()}", y, x, x.graph.sizes(op.axes))


@_rule(ArgReduce)
def _arg_reduce(op: ArgReduce, y: Value, x: Value) -> Value:
    return onnx_op(f"Arg{op.kind.capitalize()}", y, _widely_run(x), axis=op.axis)


@_rule(TopK)
def _topk(op: TopK, y: Value, indices: Value, x: Value) -> tuple[Value, ...]:
    node = OnnxOp("TopK", (("largest", int(op.largest)),), (y.type, indices.type))
    return x.graph.apply(node, [x, x.graph.sizes([op.count])])


@_rule(Accumulate)
def _accumulate(op: Accumulate, y: Value, x: Value) -> Value:
    if op.kind == "sum":
        return onnx_op("CumSum", y, x, x.graph.sizes(op.axis))
    magnitude = f.exp(cumsum(f.log(abs(x.astype(FLOAT64))), op.axis))  # CumProd came with a later opset
    product = f.where(f.equal(cumsum(x < 0, op.axis) % 2, 1), -magnitude, magnitude)
    return (product if is_float(x.dtype) else f.rint(product)).astype(x.dtype)


@_rule(MatMul)
def _matmul(op: MatMul, y: Value, a: Value, b: Value) -> Value:
    if (wide := _widely_run(a)) is not a:
        return op(wide, _widely_run(b)).astype(a.dtype)
    return onnx_op("MatMul", y, a, b)


@_rule(Softmax)
def _softmax(op: Softmax, y: Value, x: Value) -> Value:
    return onnx_op("LogSoftmax" if op.log else "Softmax", y, x)


@_rule(LayerNorm)
def _layer_norm(op: LayerNorm, y: Value, x: Value) -> Value:
    ones = broadcast_to(x.graph.constant(1, x.dtype), x.shape[-1:])
    return onnx_op("LayerNormalization", y, x, ones, epsilon=float(op.epsilon))


def _padded(x: Value, window: Window, fill: float) -> tuple[Value, Window]:
    """`x` with the window's padding spelt out, and the window without it."""
    widths = [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)]
    return pad_constant(x, widths, fill), tuple(Slide(*slide[:3]) for slide in window)


def _slid(op_type: str, window: Window, y: Value, x: Value, *weights: Value, **attributes: Any) -> Value:
    taps, strides, dilations, before, after = zip(*window, strict=True)
    attributes |= {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": before + after}
    return channels_last(onnx_op(op_type, channels_first(y), channels_first(x), *weights, **attributes))


@_rule(Conv)
def _conv(op: Conv, y: Value, x: Value, weights: Value) -> Value:
    x, window = (x, op.window) if op.is_static else _padded(x, op.window, 0)
    return _slid("Conv", window, y, x, transpose(weights, [-1, -2, *range(len(window))]), group=op.groups)


@_rule(Pool)
def _pool(op: Pool, y: Value, x: Value) -> Value:
    window = op.window
    if not op.is_static or any(size.less(slide.taps - 1, width) for slide in window for width in slide[3:]):
        if op.kind == "mean":
            total = op.replace(kind="sum")
            return total(x) / total(ones_like(x[..., :1]))
        x, window = _padded(x, window, identity(op.kind, x.dtype))
    if op.kind == "max":
        return _slid("MaxPool", window, y, x)
    mean = _slid("AveragePool", window, y, x, count_include_pad=int(op.kind == "sum"))
    return mean if op.kind == "mean" else mean * math.prod(slide.taps for slide in window)


@_rule(MaxPoolIndices)
def _max_pool_indices(op: MaxPoolIndices, y: Value, x: Value) -> Value:
    space = x.shape[1:-1]
    numbers = patches(reshape(iota(x.graph, size.product(space)), (1, *space, 1)), op.window)
    winners = argmax(patches(*_padded(x, op.window, identity("max", x.dtype))), -2, keepdims=True)
    return squeeze(take_along_axis(numbers, winners, -2), -2)


@_rule(Recurrence)
def _recurrence(op: Recurrence, history: Value, *rest: Value) -> tuple[Value, ...]:
    """The input's share of the gates is already known, so the node's input weights are the identity."""
    count = CELLS[op.cell].states
    finals = rest[:count]
    gates, weights, lengths, inner, *states = rest[count:]
    steps, batch, directions, width = gates.shape
    units = weights.shape[1]
    if directions != 1 or lengths.ndim or (inner.ndim and op.cell != "gru") or op.clip is not None or op.coupled:
        return op.expand(gates, weights, lengths, inner, *states)
    unit = gates.graph.constant(np.eye(size.specialise(width))[None], gates.dtype)
    bias = pad_constant(broadcast_to(inner, (1, units)), [(0, 0), (2 * width - units, 0)])
    attributes = {
        "hidden_size": size.specialise(units),
        "direction": "reverse" if op.backwards[0] else "forward",
        "activations": tuple({f.sigmoid: "Sigmoid", f.tanh: "Tanh", f.relu: "Relu"}[each] for each in op.activations),
    } | ({"linear_before_reset": 1} if inner.ndim else {})
    types = (swapaxes(history, 1, 2).type, *(final.type for final in finals))
    node = OnnxOp(op.cell.upper(), tuple(attributes.items()), types, omitted=(4,))
    operands = [reshape(gates, (steps, batch, width)), unit, swapaxes(weights, 1, 2), bias, *states]
    history, *last = gates.graph.apply(node, operands)
    return swapaxes(history, 1, 2), *last
