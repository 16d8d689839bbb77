from typing import Any

from numpy.typing import NDArray

def suppress(boxes: NDArray[Any], groups: NDArray[Any], most: int, threshold: float) -> NDArray[Any]: ...
