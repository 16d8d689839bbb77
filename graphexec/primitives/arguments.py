"""The checks on a call's arguments: presence, shape, dtype, direction and overlap."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.ir.source import TensorInfo
from graphexec.plan import feeds
from graphexec.plan.resident import Resident
from graphexec.primitives.memory import Desc, Memory

_TENSORS = ("src", "src_0", "src_1", "weights", "bias", "dst", "scale", "shift", "mean", "variance", "workspace")
_STATES = ("src_iter", "src_iter_c", "weights_iter", "peepholes", "dst_iter", "dst_iter_c")
# A primitive passes over those of these that it has no use for, so one dict can serve a layer's forward and backward
USUAL_NAMES = frozenset(prefix + name for prefix in ("", "diff_") for name in (*_TENSORS, *_STATES))
# These it passes over only if they are None, since one that is not would change the result
_PARAMETERS = frozenset(f"{name}_{kind}" for name in _TENSORS for kind in ("scale", "zero_point"))


def by_name(
    kind: str, names: Sequence[str], unused: Collection[str], positional: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments, other than None and those that are `unused`."""
    if len(positional) > len(names):
        raise ArgumentError(f"{kind} takes {', '.join(names)}; got {len(positional)} arguments")
    values = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name in values:
            raise ArgumentError(f'{kind}: "{name}" is given twice')
        if name in names:
            values[name] = value
        elif name not in unused and not (value is None and name in USUAL_NAMES | _PARAMETERS):
            raise ArgumentError(f'{kind} has no argument "{name}"; it takes {", ".join(names)}')
    return {name: value for name, value in values.items() if value is not None}


def storage_of(name: str, desc: Desc, value: Any, written: bool) -> Any:
    """An argument's elements in the order of `desc`'s layout. It is a view, and may not be contiguous."""
    if not written and isinstance(value, int | float | list) and not isinstance(value, np.generic):
        value = feeds.converted(TensorInfo(name, desc.dtype, desc.shape), value)
    try:
        given = value if isinstance(value, Memory) else Memory.wrap(value)
    except DTypeError as error:
        raise DTypeError(f'"{name}": {error}') from None
    mismatch = f'"{name}": expected {desc}, got {given.desc}'
    if given.desc.dtype != desc.dtype:
        raise DTypeError(mismatch)
    if not desc.fits(given.desc.shape):
        raise ShapeError(mismatch)
    on_device = isinstance(given.storage, Resident)
    if written and not on_device and not given.storage.flags.writeable:
        raise ArgumentError(f'"{name}" is an output, but its memory is read-only')
    if given.desc.layout == desc.layout:
        return given.storage
    if on_device or desc.layout.blocks or given.desc.layout.blocks:
        raise ArgumentError(f"{mismatch}; reorder it first")
    storage: Array = desc.layout.pack(given.map())
    return storage


def is_contiguous(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def check_overlap(read: Mapping[str, Any], written: Mapping[str, Any], in_place: Collection[tuple[str, str]]) -> None:
    """Only the (input, output) pairs of `in_place` may share memory, and only element for element."""
    others = list(read.items())
    for name, array in written.items():
        for other, earlier in others:
            if isinstance(array, Resident) or isinstance(earlier, Resident):
                clashes = array is earlier and (other, name) not in in_place
            else:
                may_share = (other, name) in in_place and _coincide(array, earlier)
                clashes = not may_share and np.shares_memory(array, earlier)
            if clashes:
                raise ArgumentError(f'"{name}" is written, and overlaps "{other}"')
        others.append((name, array))


def _coincide(a: Array, b: Array) -> bool:
    steps = zip(a.shape, a.strides, b.strides, strict=False)
    same_steps = a.shape == b.shape and all(length == 1 or own == other for length, own, other in steps)
    return same_steps and a.itemsize == b.itemsize and a.ctypes.data == b.ctypes.data
