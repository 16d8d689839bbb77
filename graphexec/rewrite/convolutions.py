"""Fold what surrounds a convolution into it: zero padding before, and a batch norm after."""

import numpy as np

from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Value
from graphexec.ops import formulas
from graphexec.ops.elementwise import Elementwise, formula_of
from graphexec.ops.movement import Pad
from graphexec.ops.views import View, reshape, transpose
from graphexec.ops.windows import Conv
from graphexec.rewrite.engine import Rules, is_shared

rules = Rules()

_WIDEST_SCALE = 2.0**32
_FINEST_FRACTION = 2.0**-8


@rules.on(Conv)
def fold_padding(op: Conv, result: Value, x: Value, weights: Value) -> Value | None:
    order: tuple[int, ...] | None = tuple(range(x.ndim))
    if isinstance(x.op, View):
        order = x.op.permutation(x.node.inputs[0].shape)
        x = x.node.inputs[0]
    if order is None or not isinstance(x.op, Pad) or x.node.inputs[1].scalar != 0:
        return None
    batch, *space, channels = (x.op.widths[axis] for axis in order)
    if not batch == channels == (0, 0):
        return None
    window = tuple(
        slide._replace(before=slide.before + before, after=slide.after + after)
        for slide, (before, after) in zip(op.window, space, strict=True)
    )
    return op.replace(window=window)(transpose(x.node.inputs[0], order), weights)


@rules.on(formulas.add, formulas.subtract, formulas.multiply, formulas.divide)
def fold_batch_norm(op: Elementwise, result: Value, x: Value, constant: Value) -> Value | None:
    """However it is spelled, it ends as scaled weights and one bias."""
    if not constant.data or is_shared(x):
        return None
    product, bias = x.node.inputs if formula_of(x) is formulas.add else (x, None)
    if not isinstance(product.op, Conv) or is_shared(product) or result.shape != product.shape:
        return None
    image, weights = product.node.inputs
    if not weights.data or not _is_per_channel(constant) or not (bias is None or _is_per_channel(bias)):
        return None
    if op.formula is formulas.subtract:
        return x + -constant
    if op.formula is formulas.add:
        return None if bias is None else product + (bias + constant)
    if not _is_modest_scale(constant.data.array(), op.formula is formulas.divide) or _counts(weights.data.array()):
        return None
    scaled = product.op(image, op(weights, reshape(constant, -1)))
    return scaled if bias is None else scaled + op(bias, constant)


def _is_modest_scale(scales: Array, divides: bool) -> bool:
    """Whether weights stay far from overflow and underflow. A dead channel's tiny scale does no harm."""
    magnitudes = np.abs(scales)
    extreme = magnitudes.min() if divides else magnitudes.max()
    return bool(1 / _WIDEST_SCALE <= extreme <= _WIDEST_SCALE)


def _counts(weights: Array) -> bool:
    """Whether some filter is of whole numbers or short fractions, as a box or a binomial filter is.

    Its sums are exact, and would not be once it was scaled: nine ninths do not add up to 1.
    """
    taps = tuple(range(weights.ndim - 1))
    with np.errstate(invalid="ignore"):
        suspects = weights[..., weights[(0,) * len(taps)] % _FINEST_FRACTION == 0]
        return bool(((suspects % _FINEST_FRACTION == 0).all(taps) & suspects.any(taps)).any())


def _is_per_channel(x: Value) -> bool:
    """Whether `x` is a finite floating-point constant for each channel."""
    if not x.data or x.dtype.kind != "f" or x.ndim == 0 or x.data.size != x.shape[-1]:
        return False
    return bool(np.isfinite(x.data.array()).all())
