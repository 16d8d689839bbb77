"""The resource mapper: what a device makes from constants, made once and kept for as long as any plan uses it."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Resource = TypeVar("Resource")


class _Entry:
    def __init__(self, resource: Any) -> None:
        self.resource = resource


class Resources(weakref.WeakValueDictionary[Hashable, _Entry]):
    """Those of all of a model's plans."""


class Holdings:
    """Those of one plan."""

    def __init__(self, shared: Resources) -> None:
        self._shared = shared
        self.held: set[_Entry] = set()

    def get(self, key: Hashable, make: Callable[[], Resource]) -> Resource:
        """`key` is a constant's data together with the format that `make` gives it."""
        entry = self._shared.get(key)
        if entry is None:
            entry = self._shared[key] = _Entry(make())
        self.held.add(entry)
        resource: Resource = entry.resource
        return resource
