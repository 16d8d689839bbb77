"""Builds the kernels: each Cython module is translated once, and compiled once for each tier.

GRAPHEXEC_BUILD_TIERS=avx512,avx2 builds only the tiers whose names begin so, which is quicker while developing.
A full stop ends a name: "avx2." leaves out avx2_vnni.
"""

import importlib
import os
import platform
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

KERNELS = Path("graphexec/_kernels")
HEADERS = KERNELS / "simd/include"
GENERATED = Path("build/generated")
JOBS = os.cpu_count() or 1
# CPython's own -fwrapv keeps the compiler from turning indices into pointers.
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-Wno-psabi"]
# Copying a struct as vectors, just after its fields were written, stalls until every earlier store is done.
FLAGS += ["-fno-tree-slp-vectorize"]
FLAGS += [f"-I{HEADERS}"]
MODULE_FLAGS = {"elementwise.operations": ["-fschedule-insns"]}  # interleaves the vectors that a loop takes at once
TARGET = sysconfig.get_platform()  # such as linux-x86_64; a cross build sets _PYTHON_HOST_PLATFORM
IS_WINDOWS = TARGET.startswith("win")
if IS_WINDOWS:
    # GCC cannot align the stack to a vector there, but spills vectors as if it had. Python's headers expect MSVC.
    FLAGS += ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64="]
    FLAGS += ["-DPy_GIL_DISABLED=1"] if sysconfig.get_config_var("Py_GIL_DISABLED") else []
# Compiles only if the compiler and its assembler know a tier's newest instructions.
PROBE = '#include "simd.h"\nvi probe(vi x) { if (HAS_AMX) matrix_zero(0); return dot8(x, x, x); }\n'
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
DIRECTIVES |= {"initializedcheck": False, "auto_pickle": False, "binding": False, "freethreading_compatible": True}


def import_unbuilt(name: str) -> types.ModuleType:
    """Import a module without running the `__init__` files that need the kernels."""
    for package, folder in (("graphexec", KERNELS.parent), ("graphexec._kernels", KERNELS), ("tools", "tools")):
        sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(folder)]
    return importlib.import_module(name)


def write_if_changed(path: Path, text: str) -> Path:
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return path


def translate() -> dict[str, str]:
    """The C file of each module, by its family and name."""
    operations = write_if_changed(GENERATED / "operations.pyx", import_unbuilt("tools.codegen.operations").source())
    sources = {f"{path.parent.name}.{path.stem}": path for path in sorted(KERNELS.glob("*/*.pyx"))}
    sources = {"elementwise.operations": operations} | sources
    modules = [Extension(f"graphexec._kernels.{name}", [str(path)]) for name, path in sources.items()]
    translated = cythonize(modules, build_dir="build/c", compiler_directives=DIRECTIVES, nthreads=JOBS, quiet=True)
    return {module.name.removeprefix("graphexec._kernels."): module.sources[0] for module in translated}


def extension(name: str, source: str, flags: list[str]) -> Extension:
    return Extension(
        f"graphexec._kernels.{name}",
        [source],
        include_dirs=[np.get_include()],
        depends=[str(header) for header in HEADERS.iterdir()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS + flags + os.environ.get("GRAPHEXEC_BUILD_FLAGS", "").split(),
        extra_link_args=["-static-libgcc", "-s"] if IS_WINDOWS else [],
        libraries=["m"],
    )


def wanted_tiers() -> list[Any]:
    machine = TARGET.rpartition("-")[2].replace("universal2", platform.machine())
    machines = (None, {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine))
    names = tuple(os.environ.get("GRAPHEXEC_BUILD_TIERS", "").split(","))
    tiers = import_unbuilt("graphexec._kernels.tiers").TIERS
    return [tier for tier in tiers if tier.machine in machines and f"{tier.name}.".startswith(names)]


def extensions() -> list[Extension]:
    sources, baseline = translate(), import_unbuilt("graphexec._kernels.tiers").BASELINE_MODULES
    with_pragmas = import_unbuilt("tools.codegen.unroll").with_pragmas
    structs = import_unbuilt("tools.codegen.layouts").Structs(KERNELS)
    write_if_changed(KERNELS / "layouts.py", structs.tables())
    write_if_changed(KERNELS.parent / "cpu/structs.py", structs.classes())
    result = [extension(name, sources.pop(name), []) for name in list(sources) if name.startswith(baseline)]
    for tier in wanted_tiers():
        for name in tier.modules or sources:
            text = with_pragmas(Path(sources[name]).read_text("utf-8")) + structs.assertions(name)
            copy = write_if_changed(GENERATED / tier.name / f"{name}.c", text)  # so each tier has its own object file
            result.append(extension(f"{tier.name}.{name}", str(copy), tier.flags + MODULE_FLAGS.get(name, [])))
    return result


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        if sys.platform == "win32":
            self.compiler = self.compiler or "mingw32"  # MSVC has no vector types

    def build_extensions(self) -> None:
        self.parallel = self.parallel or JOBS
        probe = str(write_if_changed(GENERATED / "probe.c", PROBE))
        for tier in wanted_tiers():
            try:
                self.compiler.compile([probe], self.build_temp, extra_postargs=[*FLAGS, *tier.flags])
            except CompileError:
                if not tier.machine:
                    raise
                self.warn(f"this compiler cannot build the {tier.name} kernels, so slower ones will run in their place")
                self.extensions[:] = [module for module in self.extensions if f".{tier.name}." not in module.name]
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        for module in self.extensions:
            Path(*module.name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernels})
