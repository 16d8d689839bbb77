"""A fast neural-network runtime."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from graphexec.errors import Error as Error

__version__ = "0.2.0"

_HOMES = {"Model": "model", "load": "onnx"}

if TYPE_CHECKING:
    from graphexec.builder.public import *  # noqa: F403
    from graphexec.model import Model as Model
    from graphexec.onnx import load as load
else:

    def __getattr__(name: str) -> Any:
        """Each part is imported on first use: loading a model needs no graph API, and `launch` not even NumPy."""
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        elif name == "__all__" or not name.startswith("_"):
            public = importlib.import_module(f"{__name__}.builder.public")
            globals().update({each: getattr(public, each) for each in public.__all__})
            globals()["__all__"] = ["Error", "Model", "load", *public.__all__]
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        __getattr__("__all__")
        return list({*globals(), *_HOMES})
