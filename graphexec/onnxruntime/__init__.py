"""ONNX Runtime's Python interface, so that programs written for it run unchanged."""

import sys

from graphexec.disk_cache.folder import Cache, chosen_folder
from graphexec.onnxruntime import capi, interface
from graphexec.onnxruntime.installing import stand_in
from graphexec.onnxruntime.interface import *  # noqa: F403
from graphexec.onnxruntime.session import defaults
from graphexec.plan.device import Precision
from graphexec.startup.sitecustomize import VERSION

__all__ = ["capi", "install"]
__all__ += interface.__all__
__version__ = VERSION


def install(
    precision: Precision = "float32",
    device: str = "cpu",
    threads: int | None = None,
    cache: Cache = None,
    skip_padding: bool = False,
) -> None:
    """Make `import onnxruntime` give this module, here and in Python processes that are started from now on.

    The options hold for each later session, and `threads` overrides what a library asks for. `skip_padding` holds
    for those models that can skip it.
    """
    if cache and (folder := chosen_folder(cache)):
        cache = str(folder.path)  # absolute, since the program may change its directory
    defaults.update(precision=precision, device=device, threads=threads, cache=cache, skip_padding=skip_padding)
    stand_in(sys.modules[__name__], defaults)
