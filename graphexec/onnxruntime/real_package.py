"""The real package's extension module, which its quantisers and shape inference call. No session runs on it."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from graphexec.startup.sitecustomize import PACKAGE, real_folders

_PREFIX = "_real_"  # of its modules' names, since ours have the plain ones
_EXTENSION = f"{_PREFIX}{PACKAGE}.capi.onnxruntime_pybind11_state"


def set_aside() -> None:
    """Rename those of its modules that have been imported. The extension cannot be loaded twice."""
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        sys.modules[_PREFIX + name] = sys.modules.pop(name)


def extension() -> ModuleType | None:
    if _EXTENSION not in sys.modules:
        spec = PathFinder.find_spec(_EXTENSION, [str(Path(folder, "capi")) for folder in real_folders()])
        if spec is None or spec.loader is None:
            return None
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        module.disable_telemetry_events()
        sys.modules[_EXTENSION] = module
    return sys.modules[_EXTENSION]
