"""Stand in for the onnxruntime package, in this process and in those that it starts."""

import os
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from graphexec.onnxruntime import real_package
from graphexec.startup import child_variables
from graphexec.startup.sitecustomize import OPTIONS_VARIABLE, PACKAGE, add_metadata_hook, real_folders


def stand_in(package: ModuleType, options: dict[str, Any]) -> None:
    variables = child_variables(options)
    if os.environ.get(OPTIONS_VARIABLE) != variables[OPTIONS_VARIABLE] and _has_workers():
        _warn_late("multiprocessing had started workers or a fork server, which go on as they were")
    os.environ.update(variables)
    if sys.modules.get(PACKAGE) not in (None, package):
        _warn_late("onnxruntime was imported. Modules that hold it already go on running the real one")
        real_package.set_aside()
    add_metadata_hook()
    own = Path(__file__).parent
    package.__path__[:] = [str(own), *real_folders(), str(own / "fallback")]
    sys.modules[PACKAGE] = package


def _has_workers() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    forkserver = sys.modules.get("multiprocessing.forkserver")
    children = multiprocessing and multiprocessing.active_children()
    return bool(children or (forkserver and forkserver._forkserver._forkserver_pid))


def _warn_late(event: str) -> None:
    warnings.warn(f"install() was called after {event}. Call it earlier, or use `graphexec launch`.", RuntimeWarning, 4)
