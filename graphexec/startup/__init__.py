"""What makes a new Python process stand in for onnxruntime. This folder goes on its path, for `sitecustomize`."""

import json
import os
from typing import Any

from graphexec.startup.sitecustomize import FOLDER, OPTIONS_VARIABLE


def child_variables(options: dict[str, Any]) -> dict[str, str]:
    """What to add to the environment, so that a new Python process calls `install` with these options."""
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = [path for path in paths if path != FOLDER]
    return {"PYTHONPATH": os.pathsep.join([FOLDER, *others]), OPTIONS_VARIABLE: json.dumps(options)}
