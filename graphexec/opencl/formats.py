"""Which of the formats of kernels/packed.cl suits a constant's weights."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphexec.ir.dtypes import Array
from graphexec.plan.device import Precision
from graphexec.plan.structure import is_structured, row_sizes

TOP_EXPONENT = 15  # of the largest weight of a column, in its units
_SAFE_EXPONENTS = 64  # of a column's unit, either way; further out, the sums could leave float32's range
_SLIGHTEST_ROW = 2.0**-12  # of weights, beside the others
_SLIGHTEST_EVEN_ROW = 2.0**-4  # which costs a feature's neighbours in a narrow four none of their eleven bits
_LEAST_IN_PLANES = -28  # the exponent, beside its column's, of the least weight that three float16s hold exactly
_SLIGHT_IN_PLANES = -22  # and of those that the first two hold to 18 bits
_PLANE_BITS = 8


class Elements(enum.IntEnum):
    BFLOAT16 = 0
    FLOAT16 = 1  # these two count in a power of two for each column
    INT16 = 2


class Format(NamedTuple):
    elements: Elements
    planes: int = 1

    @property
    def name(self) -> str:
        return self.elements.name.lower() + ("" if self.rounds else f"x{self.planes}")

    @property
    def rounds(self) -> bool:
        return self.elements != Elements.BFLOAT16 and self.planes == 1

    @property
    def ring_planes(self) -> int:
        """Those that every step of a product multiplies."""
        return min(self.planes, 2) if self.elements == Elements.FLOAT16 else self.planes


ANY_WEIGHTS = Format(Elements.BFLOAT16, 3)


@dataclass(frozen=True, eq=False)
class Choice:
    format: Format
    for_gemv: Format
    exponents: Array | None = None  # of each column's largest weight
    is_even: bool = False  # whether all features count about the same, so that they can share a scale


def choose(stack: Array, precision: Precision) -> Choice:
    """For (matrices, depth, columns)."""
    largest = np.maximum(stack.max(1), -stack.min(1))
    if not np.isfinite(largest).all():
        return Choice(ANY_WEIGHTS, ANY_WEIGHTS)
    exponents = np.frexp(largest)[1]
    bits = int(np.bitwise_or.reduce(stack.view(np.uint32), axis=None))
    exact = Format(Elements.BFLOAT16, 1 + bool(bits % (1 << 2 * _PLANE_BITS)) + bool(bits % (1 << _PLANE_BITS)))
    if np.abs(exponents).max() >= _SAFE_EXPONENTS:
        return Choice(exact, exact)
    if precision == "fast":
        sizes = row_sizes(stack)
        # A feature that meets only slight weights could be huge and count for nothing, and yet set its row's scale.
        if sizes.largest.min() >= _SLIGHTEST_ROW and not is_structured(stack):
            is_even = bool(sizes.typical.min() >= _SLIGHTEST_EVEN_ROW)
            finest = Elements.INT16 if is_even and exact.planes == 3 else Elements.FLOAT16
            return Choice(Format(Elements.FLOAT16), Format(finest), exponents, is_even)
    if exact.planes == 3 and _suits_float16_planes(stack, exponents):
        planes = Format(Elements.FLOAT16, 3)
        return Choice(planes, planes, exponents)
    return Choice(exact, exact)


def _suits_float16_planes(stack: Array, exponents: Array) -> bool:
    """Errors follow the largest element of a step of A, so that must count, whichever weight it meets.

    Whole numbers would not be exact without the product of the second planes.
    """
    start = stack[:, :4]
    if (start == np.rint(start)).all(1).any():
        return False
    sizes = np.abs(stack)
    least = np.ldexp(np.float32(1), exponents + _LEAST_IN_PLANES)
    slight = np.ldexp(np.float32(1), exponents + _SLIGHT_IN_PLANES)
    smallest = sizes.min(1)
    matrices, columns = (smallest < slight).nonzero()
    has_two_slight = (sizes[matrices, :, columns] < slight[matrices, columns, None]).sum(1) > 1
    return bool((smallest >= least).all()) and not has_two_slight.any()
