"""The resource mapper: what a device makes from constants, made once and kept for as long as any plan uses it."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from graphexec.ir.graph import Graph

Resource = TypeVar("Resource")


@dataclass(eq=False)
class _Entry:
    resource: Any


class Resources(weakref.WeakValueDictionary[Hashable, _Entry]):
    """Those of all of a model's plans."""


class Holdings:
    """The resources and the graph of one plan. They are let go with its last step."""

    def __init__(self, shared: Resources, graph: Graph) -> None:
        self._shared, self._graph = shared, graph
        self._held: set[_Entry] = set()

    def get(self, key: Hashable, make: Callable[[], Resource]) -> Resource:
        """`key` is a constant's data together with the format that `make` gives it."""
        entry = self._shared.get(key)
        if entry is None:
            entry = self._shared[key] = _Entry(make())
        self._held.add(entry)
        resource: Resource = entry.resource
        return resource

    def __del__(self) -> None:
        self._graph.dismantle()
