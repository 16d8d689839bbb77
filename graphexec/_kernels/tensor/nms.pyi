from typing import Any

from numpy.typing import NDArray

def suppress(
    boxes: NDArray[Any], scores: NDArray[Any], centred: bool, most: int, overlap: float, lowest: float
) -> NDArray[Any]: ...
