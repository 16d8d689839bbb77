"""Makes `import onnxruntime` give graphexec in a new process.

Every Python program under `launch` starts by running this, perhaps in another environment. So it is cheap, and imports
graphexec only once onnxruntime is asked for.
"""

from __future__ import annotations

import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType
    from typing import Any

PACKAGE = "onnxruntime"
VERSION = "1.32.0"  # of the interface; libraries compare it to choose their calls
OPTIONS_VARIABLE = "GRAPHEXEC_ONNXRUNTIME"  # holds the arguments of `install`, as JSON
FOLDER = os.path.dirname(os.path.abspath(__file__))


def real_folders() -> list[str]:
    """Where the real package is, if it is installed."""
    spec = PathFinder.find_spec(PACKAGE)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


class ImportHook:
    """A finder and loader for sys.meta_path."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != PACKAGE or OPTIONS_VARIABLE not in os.environ:
            return None
        from importlib.util import find_spec

        if find_spec("graphexec") is None:
            warnings.warn(f"{sys.executable} has no graphexec to stand in for onnxruntime", RuntimeWarning, 2)
            return None
        spec = ModuleSpec(name, self, origin=__file__)  # type: ignore[arg-type]
        spec.submodule_search_locations = real_folders()  # onnxruntime-genai looks there for the C library
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """The default module will do, as it is replaced."""

    def exec_module(self, module: ModuleType) -> None:
        import json

        from graphexec.onnxruntime import install

        del sys.modules[PACKAGE]
        install(**json.loads(os.environ[OPTIONS_VARIABLE]))


class MetadataHook:
    """A finder for sys.meta_path that gives importlib.metadata a version, where the real package does not."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """It finds no modules."""

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        from importlib.metadata import Distribution
        from pathlib import Path

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                metadata = f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {VERSION}\n"
                return {"METADATA": metadata, "top_level.txt": PACKAGE}.get(filename)

            def locate_file(self, path: str | os.PathLike[str]) -> Any:
                return Path(FOLDER, path)

        if context.name in (None, PACKAGE) and not real_folders():
            yield StandIn()


def add_metadata_hook() -> None:
    if all(type(finder).__qualname__ != MetadataHook.__qualname__ for finder in sys.meta_path):  # from either copy
        sys.meta_path.append(MetadataHook())


def _run_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    if PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, ImportHook())
    add_metadata_hook()
    _run_hidden_sitecustomize()
