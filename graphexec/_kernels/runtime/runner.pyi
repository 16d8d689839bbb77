from collections.abc import Iterable, Mapping
from typing import Any

from graphexec._kernels.runtime.frame import Program
from numpy import dtype
from numpy.typing import NDArray

class Runner:
    @property
    def programs(self) -> list[Program]: ...
    def __init__(
        self,
        input_names: tuple[str, ...],
        input_dtypes: tuple[dtype[Any], ...],
        output_names: tuple[str, ...],
        front: Any,
        plans: Any,
        threads: int,
    ) -> None: ...
    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]: ...
    def execute(
        self,
        inputs: Iterable[Any],
        into: Iterable[NDArray[Any]] | None = None,
        scratchpad: NDArray[Any] | None = None,
        times: NDArray[Any] | None = None,
    ) -> list[NDArray[Any]]: ...
    def prepare(self, inputs: Iterable[Any]) -> tuple[Program, int]: ...
