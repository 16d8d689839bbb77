"""Reading the bits of one dtype as another."""

from graphexec.errors import DTypeError
from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op


class BitCast(Op):
    dtype: DType

    def infer(self, x: Value) -> TensorType:
        if x.dtype.itemsize != self.dtype.itemsize or self.dtype.kind in "bO":
            raise DTypeError(f"cannot read the bits of {x.dtype} as {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)
