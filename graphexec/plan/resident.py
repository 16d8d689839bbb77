"""What code above the devices knows of an array that lies on one."""

from abc import ABC, abstractmethod

from numpy.typing import ArrayLike, DTypeLike

from graphexec.ir.dtypes import Array, DType


class Resident(ABC):
    """Dense and row-major. `np.asarray` copies it to the host."""

    __slots__ = ()
    shape: tuple[int, ...]
    dtype: DType

    @abstractmethod
    def write(self, array: ArrayLike) -> None:
        """Replace the contents with `array`, which broadcasts."""

    @abstractmethod
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array: ...
