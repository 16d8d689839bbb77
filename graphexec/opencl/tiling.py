"""How a matrix product is cut into work-groups."""

import functools
import math
from typing import NamedTuple

from graphexec.opencl.engine import TensorCores
from graphexec.opencl.formats import Elements, Format

THREADS_ACROSS = 16  # a tile of kernels/portable_product.cl


class Problem(NamedTuple):
    matrices: int
    rows: int
    depth: int
    columns: int
    units: int  # the device's multiprocessors

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * _count(self.rows, rows) * _count(self.columns, columns)


class Tiling(NamedTuple):
    rows: int
    columns: int
    step: int = 16  # the depth that a group takes at a time
    stages: int = 1  # steps of B that local memory holds
    resident: int = 1  # as in `Source`
    teams: int = 1  # of warps in a group, which each sum a part of the depth
    splits: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle
    cluster: int = 1  # of groups, which split it further and add their sums up themselves
    persists: bool = False  # whether a group makes several tiles, where there are more than fit at once


class _Kernel(NamedTuple):
    """The tilings of one form of kernels/tensor_product.cl, and its nanoseconds on a multiprocessor."""

    tilings: list[Tiling]  # each was the fastest for some layer
    per_element: float  # of A, which each group converts
    per_multiplication: float
    per_byte: float


# The costs are fitted to the times of 180 layers in their models, on an H100 and an H200.
_WGMMA_FLOAT16 = _Kernel(
    [
        Tiling(64, 16, 64, stages=4, resident=4),
        Tiling(64, 32, 32, stages=4, resident=4),
        Tiling(64, 32, 64, stages=3, resident=2, teams=2),
        Tiling(64, 32, 64, stages=3, teams=4),
        Tiling(64, 48, 64, stages=4, teams=3),
        Tiling(64, 64, 32, stages=4, resident=4),
        Tiling(64, 64, 64, stages=4, resident=3),
        Tiling(64, 64, 128, stages=4, resident=2),
        Tiling(64, 96, 128, stages=4, resident=2),
        Tiling(64, 128, 64, stages=4, resident=3, persists=True),
        Tiling(64, 256, 64, stages=3, resident=2, persists=True),
        Tiling(128, 128, 64, stages=4, resident=2, persists=True),
        Tiling(128, 128, 128, stages=4, persists=True),
        Tiling(128, 192, 128, stages=4, persists=True),
        Tiling(128, 256, 128, stages=3, persists=True),
    ],
    per_element=0.014,
    per_multiplication=0.00003,
    per_byte=0.0045,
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
_WGMMA_FLOAT16_PLANES = _Kernel(
    [
        Tiling(64, 16, 64, stages=6, resident=3),
        Tiling(64, 32, 32, stages=4, resident=4),
        Tiling(64, 32, 64, stages=3, teams=2),
        Tiling(64, 48, 64, stages=3, teams=3),
        Tiling(64, 64, 64, stages=4, resident=2),
        Tiling(64, 128, 64, stages=3, resident=2, persists=True),
        Tiling(128, 64, 32, stages=4, resident=2),
        Tiling(128, 128, 64, stages=4, persists=True),
    ],
    per_element=0.033,
    per_multiplication=0.00013,
    per_byte=0.0056,
)
# These fit the 48 KiB of local memory that every card allows.
_MMA_FLOAT16 = _Kernel(
    [
        Tiling(64, 16, 128, stages=4, resident=2),
        Tiling(64, 32, 128, stages=4, resident=2),
        Tiling(64, 64, 64, stages=4, resident=3),
        Tiling(64, 128, 64, stages=3, resident=3),
    ],
    per_element=0.011,
    per_multiplication=0.001,
    per_byte=0.0046,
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
_PER_STEP = 135
_PER_WAVE = 150  # of groups that are resident together
_PER_RESULT = 0.09
_PER_SPLIT = 1100  # the launch that adds the partial sums
_PER_PARTIAL_RESULT = 0.078
_PER_CLUSTER = 450
_PER_RESULT_OF_CLUSTER = 0.11
_PER_RESULT_OF_TEAMS = 0.04
_SPLITS = (1, 2, 3, 4, 6, 9, 12, 18, 36, 64)
_CLUSTERS = (2, 3, 4, 6, 8)
_SHARE_FOR_CLUSTERS = 0.88  # of the multiprocessors: one of more than two groups must fit a partition of the card
HOPPER_LOCAL_BYTES = 226 << 10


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
    if generation != TensorCores.HOPPER:
        return _MMA_FLOAT16 if format_.rounds else _MMA_PLANES
    if format_.elements == Elements.BFLOAT16:
        return _WGMMA_PLANES
    return _WGMMA_FLOAT16 if format_.rounds else _WGMMA_FLOAT16_PLANES


def local_bytes(tiling: Tiling, format_: Format) -> int:
    """Of a group's rings, and of the sums that it is sent."""
    ring = tiling.stages * tiling.step * tiling.columns * 2 * format_.ring_planes
    shares = _count(tiling.columns // 8, tiling.cluster) * tiling.cluster * tiling.rows * 32
    return tiling.teams * (ring + shares * (tiling.teams * tiling.cluster > 1))


def _nanoseconds(problem: Problem, tiling: Tiling, kernel: _Kernel, format_: Format) -> float:
    parts = tiling.splits * tiling.cluster
    units = problem.units * (_SHARE_FOR_CLUSTERS if tiling.cluster > 2 else 1)
    groups = math.ceil(problem.tiles(tiling.rows, tiling.columns) * parts / units)
    steps = _count(problem.depth, tiling.step * tiling.teams * parts)
    rows = min(tiling.rows, problem.rows)
    loading = kernel.per_byte * (4 * rows + 2 * format_.ring_planes * tiling.columns)
    working = tiling.rows * (kernel.per_element + kernel.per_multiplication * tiling.columns)
    sharing = _PER_RESULT_OF_CLUSTER if tiling.cluster > 1 else _PER_RESULT_OF_TEAMS if tiling.teams > 1 else 0
    per_result = _PER_RESULT / tiling.cluster + sharing
    group = steps * tiling.step * tiling.teams * (loading + working) + per_result * rows * tiling.columns
    resident = min(tiling.resident, HOPPER_LOCAL_BYTES // local_bytes(tiling, format_))
    waiting = _count(groups, resident) * (_PER_WAVE + _PER_STEP * steps + _PER_CLUSTER * (tiling.cluster > 1))
    partial_results = tiling.splits * problem.matrices * problem.rows * problem.columns / problem.units
    adding = _PER_SPLIT + _PER_PARTIAL_RESULT * partial_results if tiling.splits > 1 else 0
    return groups * group + waiting + adding


@functools.lru_cache(1024)
def tensor_tiling(problem: Problem, generation: TensorCores, format_: Format, has_clusters: bool) -> Tiling:
    kernel = _kernel(generation, format_)
    candidates = [each._replace(splits=splits) for each in kernel.tilings for splits in _SPLITS]
    if has_clusters:
        clustered = (each._replace(cluster=cluster) for each in kernel.tilings for cluster in _CLUSTERS)
        candidates += [each for each in clustered if local_bytes(each, format_) <= HOPPER_LOCAL_BYTES]
    best = min(candidates, key=lambda each: _nanoseconds(problem, each, kernel, format_))
    is_crowded = problem.tiles(best.rows, best.columns) > problem.units * best.resident
    return best._replace(persists=best.persists and is_crowded and best.splits == best.cluster == 1)


def _count(length: int, piece: int) -> int:
    return -(-length // piece)
