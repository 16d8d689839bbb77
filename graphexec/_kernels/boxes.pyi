from typing import Any

from numpy.typing import NDArray

def suppress(boxes: NDArray[Any], scores: NDArray[Any], most: int, overlap: float, lowest: float) -> NDArray[Any]: ...
