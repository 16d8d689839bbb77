"""Memory for packed weights. One plan's lie side by side, since most are too small for a huge page of their own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from graphexec._kernels.runtime.memory import Weights, return_freed_pages
from graphexec.ir.dtypes import UINT8, Array, DType
from graphexec.plan.memory import ALIGNMENT

_REGION_BYTES = 64 << 20  # what is never written takes no memory
_WITHOUT_REGION = 1 << 20  # so that a small model does not pay for a whole huge page


class _Regions:
    def __init__(self) -> None:
        self._rest: Array = np.empty(0, UINT8)
        self.taken = 0

    def take(self, nbytes: int) -> Array | None:
        self.taken += nbytes
        if self.taken < _WITHOUT_REGION or nbytes > _REGION_BYTES // 4:
            return None
        if nbytes > len(self._rest):
            self._rest = np.frombuffer(Weights(_REGION_BYTES), UINT8)
        part = self._rest[:nbytes]
        self._rest = self._rest[math.ceil(nbytes / ALIGNMENT) * ALIGNMENT :]
        return part


_regions: ContextVar[_Regions] = ContextVar("regions")


@contextmanager
def side_by_side() -> Iterator[None]:
    """Within this, `weight_array` shares regions. A region is freed with its last array."""
    token = _regions.set(regions := _Regions())
    try:
        yield
    finally:
        _regions.reset(token)
        if regions.taken >= _WITHOUT_REGION:  # packing has freed the originals, and its own temporaries
            return_freed_pages()


def aligned_array(shape: tuple[int, ...], dtype: DType) -> Array:
    """Uninitialised, and aligned to a cache line. It is freed by itself, so it suits what does not last."""
    return np.ndarray(shape, dtype, Weights(math.prod(shape) * dtype.itemsize))


def weight_array(shape: tuple[int, ...], dtype: DType) -> Array:
    """As `aligned_array`, for what lasts as long as the model."""
    regions = _regions.get(None)
    part = regions.take(math.prod(shape) * dtype.itemsize) if regions else None
    return aligned_array(shape, dtype) if part is None else np.ndarray(shape, dtype, part)
