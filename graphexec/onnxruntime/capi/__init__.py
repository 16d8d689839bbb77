"""The inner modules that programs import from. The real package, if it is installed, supplies the others."""

from pathlib import Path

from graphexec.startup.sitecustomize import real_folders

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state  # noqa: F401

__path__.extend(str(Path(folder, "capi")) for folder in real_folders())
