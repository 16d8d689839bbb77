from typing import Any

from numpy.typing import NDArray

def coordinates(mask: NDArray[Any]) -> NDArray[Any]: ...
