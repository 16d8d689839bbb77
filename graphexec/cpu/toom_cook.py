"""The points at which Toom-Cook evaluates a tile, for convolutions and for their weights' gradients."""

import math
from typing import NamedTuple

import numpy as np

from graphexec.ir.dtypes import Array

# With 0 and infinity, a tile is evaluated at plus and minus each of these and its reciprocal. A search found them to
# round least: about 2, 4 and 10 times as much as a plain sum of as many terms.
_ROOTS = {6: (1.5625,), 8: (1, 2), 10: (1.25, 2.375)}


class Scheme(NamedTuple):
    points: int
    size: int  # outputs of a tile
    pieces: int  # of the filter

    @property
    def taps(self) -> int:
        """Of a piece."""
        return self.points - self.size + 1

    @property
    def reach(self) -> int:
        """The pixels that a tile reads along its line."""
        return (self.pieces - 1) * self.size + self.points


def whole_schemes(taps: int) -> list[Scheme]:
    return [Scheme(points, points - taps + 1, 1) for points in _ROOTS if taps < points]


def cut_schemes(taps: int) -> list[Scheme]:
    return [Scheme(points, points // 2, math.ceil((taps - 1) / (points // 2))) for points in _ROOTS]


def powers(scheme: Scheme, count: int) -> Array:
    """The first `count` powers of each point. Those of infinity pick a polynomial's leading coefficient."""
    roots = sorted({root**power for root in _ROOTS[scheme.points] for power in (1, -1)})
    return np.vstack([np.eye(count)[[0, -1]], np.vander(np.outer(roots, (1.0, -1.0)).ravel(), count, increasing=True)])
