"""Tuples, lists and dicts of tensors, taken apart into the tensors and a hashable outline, and put together again."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias


class _Container(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...]
    parts: tuple["Outline", ...]


class _Other(NamedTuple):
    kind: type  # so that 1, 1.0 and True stay apart
    item: Any


Outline: TypeAlias = _Container | _Other | None  # None is the place of a tensor


def take_apart(item: Any, is_tensor: Callable[[Any], bool], tensors: list[Any]) -> Outline:
    """Appends to `tensors`."""
    if is_tensor(item):
        tensors.append(item)
        return None
    if isinstance(item, dict):
        return _Container(dict, tuple(item), tuple([take_apart(part, is_tensor, tensors) for part in item.values()]))
    if isinstance(item, tuple | list):
        return _Container(type(item), (), tuple([take_apart(part, is_tensor, tensors) for part in item]))
    return _Other(type(item), item)


def put_together(outline: Outline, tensors: Iterator[Any]) -> Any:
    if outline is None:
        return next(tensors)
    if isinstance(outline, _Other):
        return outline.item
    parts = [put_together(part, tensors) for part in outline.parts]
    if outline.kind is dict:
        return dict(zip(outline.keys, parts, strict=True))
    return getattr(outline.kind, "_make", outline.kind)(parts)
