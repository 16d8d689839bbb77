"""What the ops that made a value prove about its sign."""

import numpy as np

from graphexec.ir.data import SMALL
from graphexec.ir.dtypes import is_float
from graphexec.ir.graph import Value
from graphexec.ops import formulas as f
from graphexec.ops.elementwise import cast, formula_of
from graphexec.ops.movement import Concat, Pad
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import Reshape, View
from graphexec.ops.windows import Pool

_DEEPEST = 10  # ops; a local response norm takes the most
_NEVER_NEGATIVE = (f.abs, f.exp, f.sigmoid, f.softplus)
_KEEP_SIGNS = (f.add, f.multiply, f.divide, f.sqrt, f.rsqrt, f.minimum, f.maximum, cast)


def is_nonnegative(x: Value, depth: int = _DEEPEST) -> bool:
    """Whether no element is under zero, or is a negative zero."""
    if x.data:
        return x.data.size <= SMALL and not np.signbit(x.data.array().astype(float)).any()
    formula = formula_of(x)
    operands = x.node.inputs
    if not is_float(x.dtype) or not depth:
        return False
    if formula in _NEVER_NEGATIVE or (formula is f.multiply and operands[0] is operands[1]):
        return True
    keeps_signs = formula in _KEEP_SIGNS or isinstance(x.op, View | Reshape | Concat | Pad | Reduce | Pool)
    may_be_empty_max = getattr(x.op, "kind", None) == "max"  # which gives -inf
    return keeps_signs and not may_be_empty_max and all(is_nonnegative(operand, depth - 1) for operand in operands)
