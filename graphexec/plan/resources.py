"""The resource mapper: what a device makes from constants, made once and shared by all of a model's plans."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Resource = TypeVar("Resource")


class Resources:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Resource]) -> Resource:
        """`key` is a constant's data together with the format that `make` gives it."""
        if key not in self._made:
            self._made[key] = make()
        resource: Resource = self._made[key]
        return resource

    def __len__(self) -> int:
        return len(self._made)
