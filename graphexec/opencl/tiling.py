"""How a matrix product is cut into work-groups."""

from typing import NamedTuple


class Problem(NamedTuple):
    matrices: int
    rows: int
    depth: int
    columns: int
    units: int  # the device's multiprocessors

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * -(-self.rows // rows) * -(-self.columns // columns)


class Tiling(NamedTuple):
    rows: int
    columns: int
    parts: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle
    resident: int = 0  # as in `Source`
    stages: int = 0  # steps of B that local memory holds
    step: int = 16  # the depth that a group takes at a time


def portable_tiling(problem: Problem) -> Tiling:
    rows, columns = (16, 64) if problem.rows <= 16 else (64, 64)
    if problem.columns >= 128 and problem.rows > 64 and problem.tiles(128, 128) >= 2 * problem.units:
        rows, columns = 128, 128
    parts = min(2 * problem.units // problem.tiles(rows, columns), problem.depth // 64)
    return Tiling(rows, columns, parts if parts > 2 else 1)
