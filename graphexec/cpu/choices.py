"""Algorithms are chosen for the sample sizes. A choice that suits only small inputs leaves a coarse guard.

Plans round differently, so no such guard may depend on the number of threads.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from graphexec.ir.size import Dim, Shape, likely_less, product, resolve, sample

Option = TypeVar("Option")

_GROWTH = 4
_FEW_PIXELS = 16
_VAST = 1024  # along an axis
_MUCH_WORSE = 1.2


def limit_growth(size: Dim, small: int = _FEW_PIXELS) -> None:
    """Leave to another plan the inputs that make `size` several times both its sample and `small`."""
    likely_less(size, _GROWTH * max(sample(size), small))


def cheapest(options: Sequence[Option], cycles: Callable[[Option, tuple[int, ...]], float], output: Shape) -> Option:
    """The best way to make these images. Ties go to the first."""
    now = tuple(map(sample, output))
    vast = tuple(n if isinstance(n, int) else max(sample(n), _VAST) for n in map(resolve, output))
    best = min(options, key=lambda option: cycles(option, now))
    if vast != now and cycles(best, vast) > _MUCH_WORSE * min(cycles(option, vast) for option in options):
        limit_growth(product(output[:-1]))
    return best
