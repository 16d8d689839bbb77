"""Batch and group norm of (batch, channels, *space) images in one op, whose whole gradient is one op too."""

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, product
from graphexec.ops import reductions
from graphexec.ops.channel_norms import JointMoments, batch_moments, group_moments
from graphexec.ops.formulas import rsqrt
from graphexec.ops.views import broadcast_to, moveaxis, reshape


class NchwNorm(Op):
    """Standardise each group of each image's channels or, with no `groups`, each channel of the batch.

    `gain` and `offset` have the shape (channels, 1, ...).
    """

    groups: Dim | None
    epsilon: float

    def infer(self, x: Value, gain: Value, offset: Value) -> TensorType:
        return x.type

    def expand(self, x: Value, gain: Value, offset: Value) -> Value:
        mean, variance = batch_moments(x) if self.groups is None else group_moments(x, self.groups)
        return (x - mean) * (rsqrt(variance + self.epsilon) * gain) + offset


class NchwNormGradient(Op):
    """The gradient of `x`, and what each plane adds to those of the gain and the offset."""

    forward: NchwNorm

    def infer(self, upstream: Value, x: Value, gain: Value) -> tuple[TensorType, ...]:
        by_plane = TensorType(x.dtype, (*x.shape[:2], *[1] * (x.ndim - 2)))
        return x.type, by_plane, by_plane

    def expand(self, upstream: Value, x: Value, gain: Value) -> tuple[Value, ...]:
        by_plane = x.graph.apply(JointMoments(), [moveaxis(x, 1, -1), moveaxis(upstream, 1, -1)])
        shape = self.infer(upstream, x, gain)[1].shape
        means, variances, of_offset, products = (reshape(each, shape) for each in by_plane)
        mean = self._shared(means)
        shifts = means - mean
        factor = rsqrt(self._shared(variances + shifts * shifts) + self.forward.epsilon)
        of_gain = (products + shifts * of_offset) * factor
        slope, level = (self._shared(sums * gain) * factor / product(x.shape[2:]) for sums in (of_gain, of_offset))
        return (x - mean) * -(slope * factor) + (upstream * (gain * factor) + -level), of_gain, of_offset

    def _shared(self, by_plane: Value) -> Value:
        """The mean over the planes that are standardised together."""
        if self.forward.groups is None:
            return reductions.mean(by_plane, 0, keepdims=True)
        grouped = reshape(by_plane, (by_plane.shape[0], self.forward.groups, by_plane.shape[1] // self.forward.groups))
        return reshape(broadcast_to(reductions.mean(grouped, 2, keepdims=True), grouped.shape), by_plane.shape)
