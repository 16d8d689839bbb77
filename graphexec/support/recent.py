"""A bounded table that threads read without a lock."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def with_newest(table: Mapping[Key, Item], key: Key, item: Item, most: int) -> dict[Key, Item]:
    """A new table, since other threads may be reading the old one. The oldest entry makes room."""
    return dict([(key, item), *table.items()][:most])
