"""Stand in for the onnxruntime package, in this process and in those that it starts."""

import json
import multiprocessing
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from graphexec.onnxruntime import real_package
from graphexec.onnxruntime.startup.sitecustomize import (
    FOLDER,
    OPTIONS_VARIABLE,
    PACKAGE,
    add_metadata_hook,
    real_folders,
)


def child_variables(options: dict[str, Any]) -> dict[str, str]:
    """What to add to the environment, so that a new Python process calls `install` with these options."""
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = [path for path in paths if path != FOLDER]
    return {"PYTHONPATH": os.pathsep.join([FOLDER, *others]), OPTIONS_VARIABLE: json.dumps(options)}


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
    forkserver = sys.modules.get("multiprocessing.forkserver")
    return bool(multiprocessing.active_children() or (forkserver and forkserver._forkserver._forkserver_pid))


def _warn_late(event: str) -> None:
    warnings.warn(f"install() was called after {event}. Call it earlier, or use `graphexec launch`.", RuntimeWarning, 4)
