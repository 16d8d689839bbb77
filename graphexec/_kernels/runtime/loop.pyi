from collections.abc import Mapping, Sequence
from typing import Any

class Unsuitable(Exception): ...

class NativeTrips:
    def __init__(self, wiring: Any) -> None: ...
    def __call__(
        self, outer: Mapping[str, Any], trips: int, may_stop: bool, carried: Sequence[Any], scanned: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]: ...
