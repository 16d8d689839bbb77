"""Prints the layout of every argument struct, so that Python fills structs that only the Cython source declares."""

import re
from pathlib import Path

STRUCT = re.compile(r"^cdef struct (\w+):.*\n((?:    .*\n)+)", re.MULTILINE)
FIELD = re.compile(r"^    (?:const )?(\w+\*?) (\w+) *(?:#.*)?$", re.MULTILINE)
KERNEL = re.compile(r'"(\w+)": <size_t>prepare')


def source(kernels: Path) -> str:
    """LAYOUTS gives each struct's (field, type) pairs; MODULES says where each kernel is."""
    layouts, modules = {}, {}
    for path in sorted([*kernels.glob("*/*.pxd"), *kernels.glob("*/*.pyx")]):
        text = path.read_text()
        for name, body in STRUCT.findall(text):
            if name in layouts:
                raise ValueError(f"{path.name}: there is another struct called {name}")
            layouts[name] = tuple((field, type_) for type_, field in FIELD.findall(body))
        modules |= dict.fromkeys(KERNEL.findall(text), f"{path.parent.name}.{path.stem}")
    return f"LAYOUTS: dict[str, tuple[tuple[str, str], ...]] = {layouts!r}\nMODULES: dict[str, str] = {modules!r}\n"
