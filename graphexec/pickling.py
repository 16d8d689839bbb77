"""A pickle holds the internals of one version, so it opens with a stamp that any other version refuses."""

import sys
from collections.abc import Callable
from typing import Any

from graphexec.errors import ModelError


def stamped(make: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """For `__reduce__`. The stamp is checked before any of the rest is unpickled."""
    return _made, (_Stamp(), make, *arguments)


class _Stamp:
    def __reduce__(self) -> tuple[Any, ...]:
        return require_version, (_version(),)


def require_version(version: str) -> None:
    """Pickles of every version name this function and `_made`, so neither may move."""
    if version != _version():
        raise ModelError(
            f"this pickle is from graphexec {version}, and cannot be opened by {_version()}. "
            "Use one version in every process, and keep models as ONNX files"
        )


def _made(stamp: None, make: Callable[..., Any], *arguments: Any) -> Any:
    return make(*arguments)


def _version() -> str:
    version: str = sys.modules["graphexec"].__version__
    return version
