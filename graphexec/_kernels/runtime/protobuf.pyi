from collections.abc import Callable
from typing import Any

def read_message(buffer: Any, schema: dict[int, Any], span: Callable[[int, int], Any]) -> dict[str, Any]: ...
