"""Look-ups in constant tables."""

import numpy as np

from graphexec.ir.dtypes import FLOAT64, INT64, Array, TensorType, is_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops.formulas import isnan, where
from graphexec.ops.movement import out_of_range, take
from graphexec.ops.operands import require_one_dtype


class Find(Op):
    """Each element's position among `keys`, which are sorted and distinct; or their count, if it is absent."""

    is_strict: bool = False  # whether an absent element is an error instead

    def infer(self, x: Value, keys: Value) -> TensorType:
        require_one_dtype("find", x, keys)
        return TensorType(INT64, x.shape)

    def reference(self, x: Array, keys: Array) -> Array:
        is_found = np.isin(x, keys)
        if self.is_strict and not is_found.all():
            raise out_of_range(0, -1)
        return np.where(is_found, np.searchsorted(keys, x), len(keys))


def look_up(x: Value, keys: Array, values: Array) -> Value:
    """The value of each element's key. NaN finds NaN, and of equal keys the last counts.

    One more value than there are keys is the default. Without it, an element that is no key is an error.
    """
    distinct, lasts = np.unique(keys[::-1], return_index=True)
    table = np.concatenate([values[len(keys) - 1 - lasts], values[len(keys) :]])
    x = x.astype(FLOAT64 if is_float(x.dtype) or is_float(keys.dtype) else INT64)
    if not np.isnan(distinct[-1:]).any():
        return take(table, Find(len(values) == len(keys))(x, x.graph.constant(distinct, x.dtype)), 0)
    nan_key = len(distinct) - 1
    found = Find()(x, x.graph.constant(distinct[:nan_key], x.dtype))
    return take(table, where(isnan(x), nan_key, where(found == nan_key, nan_key + 1, found)), 0)
