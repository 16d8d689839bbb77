"""How a matrix product is cut into work-groups."""

import functools
from typing import NamedTuple

from graphexec.opencl.engine import TensorCores

THREADS_ACROSS = 16  # a tile of kernels/portable_product.cl


class Problem(NamedTuple):
    matrices: int
    rows: int
    depth: int
    columns: int
    units: int  # the device's multiprocessors

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * _count(self.rows, rows) * _count(self.columns, columns)


class Format(NamedTuple):
    """How B is packed for the tensor cores: as scaled float16, or as the planes of bfloat16 that are not all zeros."""

    planes: int
    is_float16: bool = False

    @property
    def name(self) -> str:
        return "float16" if self.is_float16 else f"bfloat16x{self.planes}"


class Tiling(NamedTuple):
    rows: int
    columns: int
    step: int = 16  # the depth that a group takes at a time
    stages: int = 1  # steps of B that local memory holds
    resident: int = 1  # as in `Source`
    teams: int = 1  # of warps in a group, which each sum a part of the depth
    splits: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle


class _Kernel(NamedTuple):
    """The tilings of one form of kernels/tensor_product.cl, and its nanoseconds on a multiprocessor."""

    tilings: list[Tiling]  # each was the fastest for some layer
    per_element: float  # of A, which each group converts
    per_multiplication: float
    per_byte: float


# All costs are fitted to 7,600 timings of 40 products on an H100.
_WGMMA_FLOAT16 = _Kernel(
    [
        Tiling(64, 32, 32, stages=4, resident=4),
        Tiling(64, 32, 64, stages=3, resident=2, teams=2),
        Tiling(64, 32, 64, stages=3, teams=4),
        Tiling(64, 48, 64, stages=4, teams=3),
        Tiling(64, 48, 128, stages=6, resident=2),
        Tiling(64, 64, 64, stages=4, resident=3),
        Tiling(64, 96, 128, stages=4, resident=2),
        Tiling(64, 192, 64, stages=4, resident=2),
        Tiling(128, 192, 128, stages=4),
        Tiling(128, 256, 128, stages=3),
    ],
    per_element=0.011,
    per_multiplication=0.00008,
    per_byte=0.0046,
)
_WGMMA_PLANES = _Kernel(
    [
        Tiling(64, 16, 64, stages=6, resident=3),
        Tiling(64, 32, 32, stages=4, resident=4),
        Tiling(64, 32, 64, stages=3, teams=2),
        Tiling(64, 48, 64, stages=2, teams=3),
        Tiling(64, 64, 64, stages=3, resident=2),
        Tiling(64, 96, 64, stages=2, teams=2),
        Tiling(128, 64, 32, stages=4, resident=2),
        Tiling(128, 96, 64, stages=4),
        Tiling(128, 128, 64, stages=3),
    ],
    per_element=0.044,
    per_multiplication=0.00088,
    per_byte=0.0013,
)
# These fit the 48 KiB of local memory that every card allows.
_MMA_FLOAT16 = _WGMMA_FLOAT16._replace(
    tilings=[
        Tiling(64, 16, 128, stages=4, resident=2),
        Tiling(64, 32, 128, stages=4, resident=2),
        Tiling(64, 64, 64, stages=4, resident=3),
        Tiling(64, 128, 64, stages=3, resident=3),
    ],
    per_multiplication=0.001,
)
_MMA_PLANES = _Kernel(
    [
        Tiling(64, 16, 64, stages=4, resident=2),
        Tiling(64, 64, 32, stages=4, resident=4),
        Tiling(128, 64, 32, stages=4, resident=2),
    ],
    per_element=0.01,
    per_multiplication=0.0028,
    per_byte=0,
)
_PER_STEP = 80
_PER_WAVE = 340  # of groups that are resident together
_PER_RESULT = 0.056
_PER_SPLIT = 1000  # the launch that adds the partial sums
_PER_PARTIAL_RESULT = 0.11
_SPLITS = (1, 2, 3, 4, 6, 9, 12, 18, 36, 64)


def portable_tiling(problem: Problem, threads: int, local_numbers: int) -> Tiling:
    """Each thread makes 1 x 4, 4 x 4 or 8 x 8 results."""
    down = threads // THREADS_ACROSS
    tiling = Tiling(down if problem.rows <= down else 4 * down, 64)
    large = Tiling(8 * down, 128, resident=2)
    fits = large.step * (large.rows + 4 + large.columns) <= local_numbers
    fills = problem.tiles(large.rows, large.columns) >= 2 * problem.units
    if fits and fills and problem.columns >= large.columns and problem.rows > tiling.rows:
        tiling = large
    splits = min(2 * problem.units // problem.tiles(tiling.rows, tiling.columns), problem.depth // 64)
    return tiling._replace(splits=splits if splits > 2 else 1)


def _kernel(generation: TensorCores, format_: Format) -> _Kernel:
    if generation == TensorCores.HOPPER:
        return _WGMMA_FLOAT16 if format_.is_float16 else _WGMMA_PLANES
    return _MMA_FLOAT16 if format_.is_float16 else _MMA_PLANES


@functools.lru_cache(1024)
def tensor_tiling(problem: Problem, generation: TensorCores, format_: Format) -> Tiling:
    kernel = _kernel(generation, format_)

    def nanoseconds(tiling: Tiling) -> float:
        groups = _count(problem.tiles(tiling.rows, tiling.columns) * tiling.splits, problem.units)
        steps = _count(problem.depth, tiling.step * tiling.teams * tiling.splits)
        rows = min(tiling.rows, problem.rows)
        loading = kernel.per_byte * (4 * rows + 2 * format_.planes * tiling.columns)
        working = tiling.rows * (kernel.per_element + kernel.per_multiplication * tiling.columns)
        group = steps * tiling.step * tiling.teams * (loading + working) + _PER_RESULT * rows * tiling.columns
        waiting = _count(groups, tiling.resident) * (_PER_WAVE + _PER_STEP * steps)
        partial_results = tiling.splits * problem.matrices * problem.rows * problem.columns / problem.units
        adding = _PER_SPLIT + _PER_PARTIAL_RESULT * partial_results if tiling.splits > 1 else 0
        return groups * group + waiting + adding

    return min((each._replace(splits=splits) for each in kernel.tilings for splits in _SPLITS), key=nanoseconds)


def _count(length: int, piece: int) -> int:
    return -(-length // piece)
