"""How a matrix product is cut into work-groups."""

from typing import NamedTuple

STEP = 32  # a part's depth is a multiple of this


class Problem(NamedTuple):
    matrices: int
    rows: int
    depth: int
    columns: int
    units: int  # the device's multiprocessors

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * -(-self.rows // rows) * -(-self.columns // columns)

    @property
    def steps(self) -> int:
        return -(-self.depth // STEP)


class Tiling(NamedTuple):
    rows: int
    columns: int
    parts: int = 1  # of the depth, each summed by a group of its own, where tiles alone would leave the device idle
    resident: int = 0  # as in `Source`
    stages: int = 0  # steps of B that local memory holds
    ahead: int = 0  # steps of A that registers hold


def portable_tiling(problem: Problem) -> Tiling:
    rows, columns = (16, 64) if problem.rows <= 16 else (64, 64)
    if problem.columns >= 128 and problem.rows > 64 and problem.tiles(128, 128) >= 2 * problem.units:
        rows, columns = 128, 128
    parts = min(2 * problem.units // problem.tiles(rows, columns), problem.steps // 2)
    return Tiling(rows, columns, parts if parts > 2 else 1)
