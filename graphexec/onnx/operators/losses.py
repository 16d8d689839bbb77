"""Classification losses."""

from __future__ import annotations

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, widen_float
from graphexec.ir.graph import Value
from graphexec.onnx.registry import operator
from graphexec.ops import reductions
from graphexec.ops.formulas import where
from graphexec.ops.functional.counting import ones_like
from graphexec.ops.movement import take
from graphexec.ops.norms import log_softmax
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import expand_dims, squeeze


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Value, target: Value, weight: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Value:
    if not size.same_shape(target.shape, (x.shape[0], *x.shape[2:])):
        raise ShapeError(f"targets of shape {target.shape} do not fit scores of shape {x.shape}")
    counts = ones_like(target, bool) if ignore_index is None else target.astype(INT64) != ignore_index
    classes = where(counts, target, 0)
    chosen = widen_float(squeeze(take_along_axis(x, expand_dims(classes, 1), 1), 1))
    weights = where(counts, ones_like(chosen) if weight is None else widen_float(take(weight, classes, 0)), 0)
    losses = where(counts, -chosen * weights, 0)
    total = reductions.sum(losses)
    return {"none": losses, "sum": total, "mean": total / reductions.sum(weights)}[reduction].astype(x.dtype)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Value, target: Value, weight: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> tuple[Value, Value]:
    logs = log_softmax(widen_float(x), 1)
    loss = negative_log_likelihood(logs, target, weight, ignore_index=ignore_index, reduction=reduction)
    return loss.astype(x.dtype), logs.astype(x.dtype)
