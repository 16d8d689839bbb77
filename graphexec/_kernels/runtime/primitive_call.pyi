from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

class Slot:
    name: str
    place: int
    desc: Any
    def __init__(self, name: str, place: int, desc: Any, sizes: NDArray[Any], is_written: bool) -> None: ...
    def logical(self, storage: NDArray[Any]) -> Any: ...

class Call:
    places: dict[str, int]
    unused: frozenset[str]
    input_slots: tuple[Slot, ...]
    output_slots: tuple[Slot, ...]
    def __init__(
        self,
        places: dict[str, int],
        unused: frozenset[str],
        input_slots: tuple[Slot, ...],
        output_slots: tuple[Slot, ...],
        execute: Callable[..., list[NDArray[Any]]],
    ) -> None: ...
    def __call__(self, *positional: Any, scratchpad: NDArray[Any] | None = None, **named: Any) -> Any: ...
