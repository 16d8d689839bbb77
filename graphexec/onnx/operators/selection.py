"""Operators whose data decides how many elements they keep."""

from __future__ import annotations

import numpy as np

from graphexec._kernels.tensor.nms import suppress
from graphexec._kernels.tensor.nonzero import coordinates
from graphexec.ir.dtypes import INT64, Array
from graphexec.onnx.registry import operator


@operator("NonZero", on_host=True, fresh=True)
def non_zero(x: Array) -> Array:
    return coordinates(x) if x.ndim else np.empty((0, int(bool(x))), INT64)


@operator("Compress", on_host=True, fresh=True)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    length = x.size if axis is None else x.shape[axis]
    return x.compress(condition[:length], axis)


@operator("Unique", on_host=True, fresh=True)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    if axis is None:
        x = x.ravel()
        axis = 0
        _, firsts, inverse, counts = np.unique(x, True, True, True)
    else:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # of any dtype, as integers
        _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis)
    if sorted:
        return x.take(firsts, axis), firsts, inverse.ravel(), counts
    order = np.argsort(firsts)
    return x.take(firsts[order], axis), firsts[order], np.argsort(order)[inverse.ravel()], counts[order]


@operator("NonMaxSuppression", on_host=True)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    return suppress(
        boxes,
        scores,
        bool(center_point_box),
        0 if most is None else most.item(),
        0 if iou_threshold is None else iou_threshold.item(),
        -np.inf if score_threshold is None else score_threshold.item(),
    )
