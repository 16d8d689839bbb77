"""How a matrix product is cut into work-groups."""

import functools
from typing import NamedTuple

from graphexec.opencl.engine import TensorCores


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
    parts: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle


_WGMMA = {
    True: [
        Tiling(*t)
        for t in [
            (64, 16, 128, 6, 2),
            (64, 32, 128, 6, 2),
            (64, 48, 128, 6, 2),
            (64, 64, 128, 4, 2),
            (64, 32, 32, 4, 4),
            (64, 64, 64, 4, 3),
            (64, 96, 64, 4, 2),
            (64, 128, 64, 4, 2),
            (128, 64, 64, 4, 2),
            (128, 128, 128, 3, 1),
            (128, 192, 128, 4, 1),
            (128, 256, 128, 3, 1),
        ]
    ],
    False: [
        Tiling(*t)
        for t in [
            (64, 16, 128, 6, 2),
            (64, 32, 64, 6, 2),
            (64, 48, 64, 4, 2),
            (64, 32, 32, 4, 4),
            (64, 64, 64, 3, 2),
            (128, 64, 32, 4, 2),
            (128, 96, 64, 4, 1),
            (128, 128, 64, 3, 1),
        ]
    ],
}
_MMA = {
    True: [
        Tiling(*t)
        for t in [
            (64, 16, 128, 4, 2),
            (64, 32, 128, 4, 2),
            (64, 64, 64, 4, 3),
            (64, 128, 64, 3, 2),
            (128, 128, 64, 3, 1),
        ]
    ],
    False: [Tiling(*t) for t in [(64, 16, 64, 4, 2), (64, 32, 64, 4, 2), (64, 64, 32, 4, 2), (128, 128, 32, 2, 1)]],
}
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


def portable_tiling(problem: Problem, threads: int, local_numbers: int) -> Tiling:
    """Each thread makes 1 x 4, 4 x 4 or 8 x 8 results."""
    down = threads // 16
    tiling = Tiling(down if problem.rows <= down else 4 * down, 64)
    large = Tiling(8 * down, 128)
    fits = large.step * (large.rows + 4 + large.columns) <= local_numbers
    fills = problem.tiles(large.rows, large.columns) >= 2 * problem.units
    if fits and fills and problem.columns >= large.columns and problem.rows > tiling.rows:
        tiling = large
    parts = min(2 * problem.units // problem.tiles(tiling.rows, tiling.columns), problem.depth // 64)
    return tiling._replace(parts=parts if parts > 2 else 1)


def tensor_tilings(generation: TensorCores, format_: Format) -> list[Tiling]:
    return (_WGMMA if generation == TensorCores.HOPPER else _MMA)[format_.is_float16]


@functools.lru_cache(1024)
def tensor_tiling(problem: Problem, generation: TensorCores, format_: Format) -> Tiling:
    def nanoseconds(tiling: Tiling) -> float:
        groups = _count(problem.tiles(tiling.rows, tiling.columns) * tiling.parts, problem.units)
        depth = _count(problem.depth, tiling.step * tiling.parts) * tiling.step
        nbytes = depth * (4 * min(tiling.rows, problem.rows) + 2 * format_.planes * tiling.columns)
        waiting = 400 * depth / tiling.step * _count(groups, tiling.resident)
        return groups * (nbytes / 86 + 0.34 * tiling.rows * tiling.columns) + waiting + 2000 * (tiling.parts > 1)

    tilings = tensor_tilings(generation, format_)
    return min((each._replace(parts=parts) for each in tilings for parts in _PARTS), key=nanoseconds)


def _count(length: int, piece: int) -> int:
    return -(-length // piece)
