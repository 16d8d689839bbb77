"""An integer matmul or convolution together with what turns its sums back into real numbers, or into int8."""

from typing import NamedTuple

from graphexec.ir.dtypes import FLOAT32, DType, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.quantised import IntegerConv, IntegerMatMul, dequantize, quantize


class Grid(NamedTuple):
    """The numbers (q - zero) * scale for the bytes q from `low` to `high`."""

    dtype: DType
    scale: float
    zero: int
    low: int
    high: int

    @property
    def coding(self) -> tuple[DType, float, int]:
        """What a byte means, whatever the bounds."""
        return self.dtype, self.scale, self.zero

    def encode(self, x: Value) -> Value:
        return clip(quantize(x, self.scale, self.zero, self.dtype), self.low, self.high)

    def decode(self, x: Value) -> Value:
        return dequantize(x, self.scale, self.zero)


class Rescaled(Op):
    """`product` times both operands' scales. Those of `x` are scalars; the weights' may be one for each column."""

    product: IntegerMatMul | IntegerConv
    takes_post_ops = True

    @property
    def name(self) -> str:
        return self.product.name

    def infer(self, x: Value, weights: Value, x_zero: Value, weights_zero: Value, *scales: Value) -> TensorType:
        return TensorType(FLOAT32, self.product.infer(x, weights, x_zero, weights_zero).shape)

    def expand(
        self, x: Value, weights: Value, x_zero: Value, weights_zero: Value, x_scale: Value, weights_scale: Value
    ) -> Value:
        return self.product(x, weights, x_zero, weights_zero).astype(FLOAT32) * (x_scale * weights_scale)


class Sum(NamedTuple):
    residual: Grid
    result: Grid


class Requantised(Op):
    """`Rescaled` on the first six inputs, plus a bias for each column, held between two ends, and rounded to `grid`.

    The ends are a vector, in either order. With a `sum`, the last input is a residual, which broadcasts. It is added,
    and the total rounded in turn.
    """

    product: IntegerMatMul | IntegerConv
    grid: Grid
    sum: Sum | None = None

    @property
    def name(self) -> str:
        return self.product.name + ("+add" if self.sum else "") + "+Quantize"

    def infer(self, *inputs: Value) -> TensorType:
        return TensorType((self.sum.result if self.sum else self.grid).dtype, self.product.infer(*inputs[:4]).shape)

    def expand(self, *inputs: Value) -> Value:
        bias, ends = inputs[6:8]
        real = Rescaled(self.product)(*inputs[:6]) + bias
        result = self.grid.encode(clip(real, reductions.min(ends), reductions.max(ends)))
        if self.sum is None:
            return result
        return self.sum.result.encode(self.grid.decode(result) + self.sum.residual.decode(inputs[8]))
