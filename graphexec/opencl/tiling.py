"""How a matrix product is cut into work-groups."""

import functools
from typing import NamedTuple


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
    resident: int = 0  # as in `Source`
    parts: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle


# By the planes of packed B. Each was the fastest for some layer on an H100.
_NARROW = [Tiling(64, 16, 128, 4, 2), Tiling(64, 48, 128, 2, 2), Tiling(64, 32, 64, 4, 3), Tiling(64, 64, 64, 3, 2)]
_ON_TENSOR_CORES = {
    1: [
        *_NARROW,
        *(Tiling(64, 128, 64, 2, 3), Tiling(128, 64, 64, 3, 2), Tiling(128, 128, 128, 3, 1)),
        *(Tiling(192, 128, 64, 4, 1), Tiling(128, 192, 64, 4, 1), Tiling(192, 192, 32, 4, 1)),
        Tiling(128, 256, 64, 3, 1),
    ],
    2: [*_NARROW, Tiling(128, 64, 32, 4, 2), Tiling(128, 96, 64, 4, 1), Tiling(128, 128, 64, 3, 1)],
}
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


def portable_tiling(problem: Problem) -> Tiling:
    rows, columns = (16, 64) if problem.rows <= 16 else (64, 64)
    if problem.columns >= 128 and problem.rows > 64 and problem.tiles(128, 128) >= 2 * problem.units:
        rows, columns = 128, 128
    parts = min(2 * problem.units // problem.tiles(rows, columns), problem.depth // 64)
    return Tiling(rows, columns, parts=parts if parts > 2 else 1)


@functools.lru_cache(1024)
def tensor_tiling(problem: Problem, planes: int) -> Tiling:
    def nanoseconds(tiling: Tiling) -> float:
        """Fitted to 490 timings on an H100. A multiprocessor is bound by the bytes that it takes in, not by maths."""
        groups = _count(problem.tiles(tiling.rows, tiling.columns) * tiling.parts, problem.units)
        depth = _count(problem.depth, tiling.step * tiling.parts) * tiling.step
        nbytes = 4 * depth * (min(tiling.rows, problem.rows) + planes * tiling.columns)
        waiting = 2.8 * depth * _count(groups, tiling.resident)
        return groups * (nbytes / 86 + 0.34 * tiling.rows * tiling.columns) + waiting + 4000 * (tiling.parts > 1)

    return min((each._replace(parts=parts) for each in _ON_TENSOR_CORES[planes] for parts in _PARTS), key=nanoseconds)


def _count(length: int, piece: int) -> int:
    return -(-length // piece)
