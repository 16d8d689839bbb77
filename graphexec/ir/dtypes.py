"""Element types, and the type of a tensor."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphexec.errors import DTypeError
from graphexec.ir.size import Dim, Shape, product

if TYPE_CHECKING:
    from graphexec.ir.value import Value

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
ArrayOrValue = TypeVar("ArrayOrValue", Array, "Value")

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape}"


def as_dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, str) and not hasattr(np, dtype):
        import ml_dtypes  # noqa: F401  # teaches NumPy "bfloat16" and the like; too slow to import always
    try:
        return np.dtype(dtype)
    except TypeError:
        raise DTypeError(f"{dtype!r} is not a dtype") from None


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def is_narrow_float(dtype: DType) -> bool:
    """A float that is stored in under 32 bits, and computed on as float32."""
    return dtype.itemsize < 4 and is_float(dtype)


def widen_float(x: ArrayOrValue) -> ArrayOrValue:
    """A narrow float as float32, and anything else as it is."""
    return x.astype(FLOAT32) if is_narrow_float(x.dtype) else x
