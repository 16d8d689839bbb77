"""Prints `finish`, the function through which a kernel stores: it reads the operands, runs the chain and writes.

    void finish(const Arguments* my, Index row, Index column, Head head)

takes WIDTH neighbours of one row of the result, whose columns are its last axis. Its halves are printed too:
`result_at` reads and computes a `Result`, and `put` writes it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphexec.ir.dtypes import FLOAT32, Array, DType
from graphexec.ir.size import Dim, Shape, equal, product, sample
from graphexec.opencl.formulas import Printer, Variable, literal
from graphexec.opencl.launches import Use
from graphexec.opencl.source import c_type
from graphexec.ops.fused import Chain
from graphexec.plan.tensor import Tensor, merge_axes

Operand = Tensor | Array  # an array is a constant scalar
_WORTH_A_GUARD = 1 << 16  # elements; a smaller tensor takes as long as its launch, whatever the width


class Store(NamedTuple):
    text: str
    fields: dict[str, Any]
    narrowable: Mapping[str, Use]  # fields that it moves by fours


def is_aligned(tensor: Tensor, width: int) -> bool:
    """Whether `width` neighbours of a row can be moved as one vector."""
    sizes = (tensor.offset, *(s for s, n in zip(tensor.strides[:-1], tensor.shape, strict=False) if n != 1))
    return tensor.strides[-1] == 1 and are_multiples(sizes, width, product(tensor.shape))


def is_whole_vectors(tensor: Tensor, width: int) -> bool:
    return are_multiples(tensor.shape[-1:], width, product(tensor.shape)) and is_aligned(tensor, width)


def are_multiples(sizes: Iterable[Dim], width: int, elements: Dim) -> bool:
    guarded = sample(elements) >= _WORTH_A_GUARD
    return all(equal(size % width, 0) if guarded else size % width == 0 for size in sizes)


def store(
    chain: Chain, head: DType | None, operands: Sequence[Operand], target: Tensor, width: int, has_doubles: bool
) -> Store:
    """The operands have the target's shape."""
    tensors = {f"x{index}": x for index, x in enumerate(operands) if isinstance(x, Tensor)} | {"out": target}
    rows, strides = merge_axes(target.shape[:-1], [tensor.strides[:-1] for tensor in tensors.values()])
    fields: dict[str, Any] = {**tensors, "row_shape": list(rows[1:])}
    offsets = _coordinates(len(rows))
    walks: dict[Shape, str] = {}
    loads: list[str] = []
    stores: list[str] = []
    narrowable: dict[str, Use] = {}
    lanes = {f"x{index}": [literal(x)] * width for index, x in enumerate(operands) if not isinstance(x, Tensor)}
    for (name, tensor), own in zip(tensors.items(), strides, strict=True):
        step = tensor.strides[-1]
        if (*own, step) not in walks:
            walks[*own, step] = _walk(f"walk{len(walks)}", (*own, step), fields, offsets)
        walk = walks[*own, step]
        vector = c_type(tensor.dtype, width)
        stride = step if step in (0, 1) else f"my->{walk}_{len(own)}"
        places = [f"my->{name}[{walk} + {lane} * {stride}]" for lane in range(width)]
        is_vector = width > 1 and is_aligned(tensor, width)
        if name == "out" and is_vector and (tensor.dtype, width) == (FLOAT32, 4):
            narrowable[name] = "result"
            stores.append(f"STORE_FOUR(my->out + {walk}, result);")
        elif name == "out" and is_vector:
            stores.append(f"*(global Result*)(my->out + {walk}) = result;")
        elif name == "out":
            stores += [f"{place} = {lane};" for place, lane in zip(places, _lanes("result", width), strict=True)]
        elif is_vector:
            loads.append(f"const {vector} {name} = *(global const {vector}*)(my->{name} + {walk});")
            lanes[name] = _lanes(name, width)
        else:
            lanes[name] = places

    sources = [Variable(f"x{index}", x.dtype) for index, x in enumerate(operands)]
    if head is not None:
        sources.insert(0, Variable("head", head))
        lanes["head"] = _lanes("head", width)
    results = ", ".join(f"chain({', '.join(lanes[x.text][lane] for x in sources)})" for lane in range(width))

    printer = Printer(has_doubles)
    result = printer.chain(chain, sources)
    parameters = ", ".join(f"{c_type(x.dtype)} {x.text}" for x in sources)
    place = "const Arguments* my, Index row, Index column"
    given, passed = (place, "") if head is None else (f"{place}, {c_type(head, width)} head", ", head")
    text = (
        f"#define WIDTH {width}\ntypedef {c_type(target.dtype, width)} Result;\n"
        + _function(f"{c_type(target.dtype)} chain({parameters})", [*printer.statements, f"return {result.text};"])
        + _function(f"Result result_at({given})", [*offsets, *loads, f"return (Result)({results});"])
        + _function(f"void put({place}, Result result)", [*offsets, *stores])
        + _function(f"void finish({given})", [f"put(my, row, column, result_at(my, row, column{passed}));"])
    )
    return Store(text, fields, narrowable)


def renamed(finish: Store, suffix: str) -> Store:
    """So that a kernel can have several."""
    text = re.sub(r"\b(WIDTH|Result|chain|result_at|put|finish|my->\w+)\b", rf"\1{suffix}", finish.text)
    fields = {name + suffix: field for name, field in finish.fields.items()}
    return Store(text, fields, {name + suffix: use for name, use in finish.narrowable.items()})


def _lanes(vector: str, width: int) -> list[str]:
    return [f"{vector}.s{lane:x}" for lane in range(width)] if width > 1 else [vector]


def _coordinates(rank: int) -> list[str]:
    inner = [f"const Index i{axis} = peel(&row, my->row_shape[{axis - 1}]);" for axis in reversed(range(1, rank))]
    return [*inner, "const Index i0 = row;"]


def _walk(name: str, strides: Shape, fields: dict[str, Any], lines: list[str]) -> str:
    """Declare the offset of (row, column) under `strides`."""
    terms = []
    for axis, stride in enumerate(strides):
        coordinate = f"i{axis}" if axis < len(strides) - 1 else "column"
        if stride == 1:
            terms.append(coordinate)
        elif stride != 0:
            fields[f"{name}_{axis}"] = stride
            terms.append(f"{coordinate} * my->{name}_{axis}")
    lines.append(f"const Index {name} = {' + '.join(terms) or 0};")
    return name


def _function(declaration: str, statements: Sequence[str]) -> str:
    return f"INLINE {declaration} {{\n" + "".join(f"    {statement}\n" for statement in statements) + "}\n"
