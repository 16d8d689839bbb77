"""NumPy's `x[...]`: integers, slices, None, the ellipsis and arrays of indices."""

from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import DTypeError, OutOfRangeError, UnsupportedError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.functional.counting import checked_positions
from graphexec.ops.movement import take
from graphexec.ops.operands import as_value, integer
from graphexec.ops.views import expand_dims, slice_axis, transpose


class _Masked(NamedTuple):
    """One axis of a constant boolean index."""

    positions: Value
    length: int


def index(x: Value, key: Any) -> Value:
    given = [_understood(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    items = [part for item in given for part in (item if isinstance(item, list) else [item])]
    picks = [place for place, item in enumerate(items) if isinstance(item, Value | _Masked)]
    adjacent = not picks or picks[-1] - picks[0] < len(picks)
    items = _without_ellipsis(items, x)
    whole = x.shape
    for axis, item in enumerate(items):
        if item is None:
            x = expand_dims(x, axis)
        elif isinstance(item, _Masked):
            if not size.equal(item.length, x.shape[axis]):
                raise OutOfRangeError(f"a mask with an axis of size {item.length} does not fit shape {whole}")
            items[axis] = item.positions
        elif isinstance(item, slice):
            x = slice_axis(x, axis, _bound(item.start), _bound(item.stop), _step(item.step))
    return _pick(x, {axis: item for axis, item in enumerate(items) if isinstance(item, Value)}, adjacent)


def _understood(x: Value, item: Any) -> Any:
    """None, the ellipsis and slices as they are; anything else as a value that holds indices, or a mask's axes."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    value = as_value(x.graph, np.zeros(0, int) if isinstance(item, list) and not item else item)
    if value.dtype.kind == "b":
        if not (value.data and value.ndim):
            raise UnsupportedError("a boolean index must be a constant array, as it decides the shape; use where()")
        mask = value.data.array()
        return [_Masked(x.graph.constant(axis), n) for axis, n in zip(mask.nonzero(), mask.shape, strict=True)]
    if value.dtype.kind not in "iu":
        raise DTypeError(f"expected integer indices, got {value.dtype}")
    return value


def _without_ellipsis(items: list[Any], x: Value) -> list[Any]:
    ellipses = [place for place, item in enumerate(items) if item is ...]
    used = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise OutOfRangeError("an index can have only one ellipsis")
    if used > x.ndim:
        raise OutOfRangeError(f"{used} indices are too many for shape {x.shape}")
    if not ellipses:
        return items
    return [*items[: ellipses[0]], *[slice(None)] * (x.ndim - used), *items[ellipses[0] + 1 :]]


def _bound(bound: Any) -> Dim | None:
    return bound if bound is None or isinstance(bound, size.Size) else integer(bound)


def _step(step: Any) -> int:
    bound = _bound(step)
    return 1 if bound is None else size.specialise(bound)


def _pick(x: Value, picks: dict[int, Value], adjacent: bool) -> Value:
    """Index some axes at once. As in NumPy, the indices' axes go first unless the picks stand side by side."""
    if not adjacent:
        x = transpose(x, [*picks, *(axis for axis in range(x.ndim) if axis not in picks)])
        picks = dict(enumerate(picks.values()))
    first = min(picks, default=0)
    arrays = []
    for indices in picks.values():
        if indices.ndim:
            arrays.append(indices)
        else:
            x = take(x, indices, first + len(arrays))
    if len(arrays) < 2:
        return take(x, arrays[0], first) if arrays else x
    flat = checked_positions(arrays[0], x.shape[first])
    for axis, indices in enumerate(arrays[1:], first + 1):
        flat = flat * x.shape[axis] + checked_positions(indices, x.shape[axis])
    return take(flatten(x, first, first + len(arrays) - 1), flat, first)
