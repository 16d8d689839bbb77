"""ONNX Runtime's Python interface, so that programs written for it run unchanged."""

import sys
import types

from graphexec.onnxruntime import errors
from graphexec.onnxruntime.binding import IOBinding, OrtValue
from graphexec.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from graphexec.onnxruntime.session import PROVIDER, InferenceSession, ModelMetadata, NodeArg, defaults
from graphexec.plan.device import Precision

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "install",
]
__version__ = "1.32.0"  # of the interface; libraries compare it to choose their calls


def install(precision: Precision = "float32", device: str = "cpu", threads: int | None = None) -> None:
    """Make `import onnxruntime` give this module. Call it before importing the library that does so.

    The options hold for each session made from now on, and `threads` overrides what a library asks for.
    """
    defaults.update(precision=precision, device=device, threads=threads)
    sys.modules["onnxruntime"] = sys.modules[__name__]
    sys.modules["onnxruntime.capi"] = capi
    sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = errors


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def _ignore(*arguments: object, **options: object) -> None:
    """There is no telemetry, log or library search to configure."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore

capi = types.ModuleType("onnxruntime.capi")
vars(capi).update(onnxruntime_pybind11_state=errors)
