"""The public names of the onnxruntime package."""

from graphexec.onnxruntime.binding import IOBinding
from graphexec.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from graphexec.onnxruntime.providers import OrtEpDevice, get_available_providers, get_ep_devices
from graphexec.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg, set_seed
from graphexec.onnxruntime.values import OrtDevice, OrtValue
from graphexec.startup.sitecustomize import PACKAGE, VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtEpDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "cuda_version",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "package_name",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "version",
]

package_name = PACKAGE
version = VERSION
cuda_version = ""
SessionIOBinding = IOBinding


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"ORT Build Info: graphexec, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def _ignore(*arguments: object, **options: object) -> None:
    """There is no telemetry, log, allocator or library search to configure, and all sessions share one thread pool."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = set_global_thread_pool_sizes = _ignore
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = _ignore
OrtArenaCfg = OrtMemoryInfo = create_and_register_allocator = create_and_register_allocator_v2 = _ignore
