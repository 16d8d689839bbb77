"""Puts a kernel's source together, from its templates in kernels/ and what a lowering says of it.

A template finds its tensors and sizes in a struct, `Arguments`. Each is a parameter or a literal, and once the
compiler has inlined everything the struct is gone. Only numbers and this package's own words reach the text.
"""

import functools
import math
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

from graphexec.ir.dtypes import DType
from graphexec.ir.size import Dim, sample
from graphexec.plan.tensor import Buffer, Tensor

Constants = Mapping[str, int | str]  # a template's macros
_WRITTEN = ("out", "fault", "partials")
_WHOLE = {1: "char", 2: "short", 4: "int", 8: "long"}


def c_type(dtype: DType, width: int = 1) -> str:
    """A type that OpenCL lacks is held as its bits."""
    if dtype.kind == "f" and dtype.itemsize >= 4:
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = ("" if dtype.kind == "i" else "u") + _WHOLE[dtype.itemsize]
    return name if width == 1 else f"{name}{width}"


def real_literal(number: float, suffix: str = "f") -> str:
    if math.isfinite(number):
        return f"({number.hex()}{suffix})"
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "(-INFINITY)"


class Signature(NamedTuple):
    text: str
    words: list[Dim | Buffer | Tensor]  # the parameters; a tensor stands for its offset in bytes


def signature(fields: Mapping[str, Any], literal_sizes: bool) -> Signature:
    """`fields` has tensors, floats, sizes and lists of sizes. With `literal_sizes`, fixed sizes are compiled in."""
    parameters: list[str] = []
    words: list[Dim | Buffer | Tensor] = []

    def parameter(type_: str, word: Dim | Buffer | Tensor) -> str:
        parameters.append(f"{type_} p{len(words)}")
        words.append(word)
        return f"p{len(words) - 1}"

    def size(dim: Dim) -> str:
        return str(int(dim)) if literal_sizes and isinstance(dim, int) else parameter("long", dim)

    members, values, constants = [], [], []
    for name, field in fields.items():
        if isinstance(field, Tensor):
            space = "global" if name.rstrip("_0123456789") in _WRITTEN else "global const"
            members.append(f"{space} {c_type(field.dtype)}* {name};")
            address = f"{parameter(f'{space} char* restrict', field.buffer)} + {parameter('long', field)}"
            values.append(f"({space} {c_type(field.dtype)}*)({address})")
            if literal_sizes and field.buffer.home == "resource" and field.offset == 0:
                constants.append(f"each(my->{name}, {sample(field.buffer.nbytes)});")
        elif isinstance(field, float):
            members.append(f"float {name};")
            values.append(real_literal(field))
        elif isinstance(field, list):
            members.append(f"Index {name}[{len(field) or 1}];")
            values.append(f"{{{', '.join(map(size, field)) or 0}}}")
        else:
            members.append(f"Index {name};")
            values.append(size(field))
    text = (
        f"typedef struct {{ {' '.join(members)} }} Arguments;\n"
        f"#define PARAMETERS {', '.join(parameters)}\n"
        f"#define EARLY_ARGUMENTS {{{', '.join(values)}}}\n"
        f"#define EACH_CONSTANT(each) {' '.join(constants)}\n"
    )
    return Signature(text, words)


@functools.cache
def template(name: str) -> str:
    """The text of kernels/NAME.cl, with what it includes."""
    text = (resources.files(__package__) / "kernels" / f"{name}.cl").read_text("utf-8")
    return re.sub(r'#include "(\w+)\.cl"', lambda match: template(match[1]), text)


def defines(constants: Constants) -> str:
    return "".join(f"#define {name} {c if isinstance(c, str) else int(c)}\n" for name, c in constants.items())
