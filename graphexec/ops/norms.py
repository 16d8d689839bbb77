"""Ops that normalise each row of the last axis. A norm's weight and bias are ordinary post-ops."""

from graphexec.errors import DTypeError
from graphexec.ir.dtypes import TensorType, is_float, is_narrow_float, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.formulas import exp, floor, log1p, rsqrt
from graphexec.ops.operands import axis_of, promote
from graphexec.ops.views import moveaxis, reshape


class RowOp(Op):
    takes_post_ops = True

    def infer(self, x: Value) -> TensorType:
        axis_of(-1, x.ndim)
        if not is_float(x.dtype):
            raise DTypeError(f"{self.name}: expected floats, got {x.dtype}")
        return x.type


class Softmax(RowOp):
    """A row that is all -inf gives NaN."""

    log: bool = False

    def expand(self, x: Value) -> Value:
        if is_narrow_float(x.dtype):
            return self(widen_float(x)).astype(x.dtype)
        shifted = x - reductions.max(x, -1, keepdims=True)
        terms = exp(shifted)
        if not self.log:
            return terms / reductions.sum(terms, -1, keepdims=True)
        # Terms of 1 are summed apart, so that they drown no small ones.
        ones, rest = (reductions.sum(part, -1, keepdims=True) for part in (floor(terms), terms - floor(terms)))
        return shifted - log1p(ones - 1 + rest)


class RMSNorm(RowOp):
    """Scale each row to unit root mean square."""

    epsilon: float

    def expand(self, x: Value) -> Value:
        return x * rsqrt(_row_mean(x * x) + self.epsilon)


class LayerNorm(RowOp):
    """Shift and scale each row to zero mean and unit variance."""

    epsilon: float

    def expand(self, x: Value) -> Value:
        return RMSNorm(self.epsilon)(x - _row_mean(x))


class ColumnNorm(Op):
    """`of_rows` on each column of a stack of matrices."""

    of_rows: Softmax | RMSNorm | LayerNorm
    takes_post_ops = True

    @property
    def name(self) -> str:
        return self.of_rows.name

    def infer(self, x: Value) -> TensorType:
        return self.of_rows.infer(x)

    def expand(self, x: Value) -> Value:
        return self.of_rows.expand(x.mT).mT


class RowGradient(Op):
    """The gradient of the operand of `forward`, from that of its result, which is `upstream` times any `gain`.

    `known` is the result of a softmax, or the operand of a norm. `gain` is one row.
    """

    forward: Softmax | RMSNorm | LayerNorm

    def infer(self, upstream: Value, known: Value, *gain: Value) -> TensorType:
        return self.forward.infer(known)

    def expand(self, upstream: Value, known: Value, *gain: Value) -> Value:
        g = upstream * gain[0] if gain else upstream
        if isinstance(self.forward, Softmax):
            if self.forward.log:
                return g - exp(known) * reductions.sum(g, -1, keepdims=True)
            return known * (g - reductions.sum(g * known, -1, keepdims=True))
        x, level = (v - _row_mean(v) if isinstance(self.forward, LayerNorm) else v for v in (known, g))
        factor = rsqrt(_row_mean(x * x) + self.forward.epsilon)
        return (level - x * (_row_mean(g * x) * factor * factor)) * factor


class GainGradient(Op):
    """The gradient of a row that multiplies `forward(x)`, from that of the product. It is a matrix of one row."""

    forward: RMSNorm | LayerNorm

    def infer(self, upstream: Value, x: Value) -> TensorType:
        return TensorType(x.dtype, (1, x.shape[-1]))

    def expand(self, upstream: Value, x: Value) -> Value:
        return reshape(reductions.sum(upstream * self.forward(x), range(x.ndim - 1)), (1, x.shape[-1]))


def _row_mean(x: Value) -> Value:
    return reductions.mean(x, -1, keepdims=True)


def along(op: RowOp, x: Value, axis: int) -> Value:
    return moveaxis(op(moveaxis(promote(x, floating=True)[0], axis, -1)), -1, axis)


def softmax(x: Value, axis: int = -1) -> Value:
    return along(Softmax(), x, axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return along(Softmax(log=True), x, axis)
