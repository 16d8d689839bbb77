"""In place of the extension module: our classes and exceptions, and for any other name the real one's."""

from typing import Any

from graphexec.onnxruntime import real_package
from graphexec.onnxruntime.errors import *  # noqa: F403
from graphexec.onnxruntime.interface import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("__") or (extension := real_package.extension()) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(extension, name)
