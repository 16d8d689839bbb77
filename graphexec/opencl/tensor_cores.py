"""What kernels/tensor_product.cl needs from Python: a format for B, B packed in it, and `wgmma` spelt out."""

from typing import Any, NamedTuple

import numpy as np

from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.opencl.arguments import run_now
from graphexec.opencl.engine import TensorCores
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.source import Constants
from graphexec.opencl.tiling import Format, Tiling
from graphexec.plan.tensor import Tensor

_WIDEST_TILE = 256  # columns, by which a last tile may overhang B
_DEEPEST_STEP = 128
_SLAB = 32
_SHALLOWEST = 16  # shallower products would be mostly padding
_TOP_EXPONENT = 15  # of the largest weight of a column in float16
_SAFE_EXPONENTS = 64  # of a column's unit, either way; further out, the sums could leave float32's range
_PLANE_BITS = 8


class Packed(NamedTuple):
    """B as (..., slabs, words), in the layout of kernels/pack.cl."""

    b: Tensor
    fields: dict[str, Any]  # what else the product reads of it


def format_of(planner: OpenClPlanner, weights: Value) -> Format | None:
    """None where the tensor cores cannot serve."""
    generation = planner.engine.tensor_cores
    if not generation or weights.dtype != FLOAT32 or less(weights.shape[-2], _SHALLOWEST):
        return None
    chosen = Format(planes=3)
    if (data := weights.data) and data.size:
        chosen = planner.resources.get((data, "format"), lambda: _format_of(data.array(), planner.precision == "fast"))
    return chosen if chosen.is_float16 or generation >= TensorCores.AMPERE else None


def _format_of(weights: Array, is_fast: bool) -> Format:
    largest = _largest_in_columns(weights)
    if not np.isfinite(largest).all():
        return Format(planes=3)
    if is_fast and np.abs(np.frexp(largest)[1]).max() < _SAFE_EXPONENTS and not is_structured(weights):
        return Format(planes=1, is_float16=True)
    bits = int(np.bitwise_or.reduce(weights.view(np.uint32), axis=None))
    return Format(planes=1 + bool(bits % (1 << 2 * _PLANE_BITS)) + bool(bits % (1 << _PLANE_BITS)))


def is_structured(w: Array) -> bool:  # TEMPORARY
    return bool((w == 0).mean() > 0.5 or (w == np.rint(w)).all())


def _largest_in_columns(weights: Array) -> Array:
    largest: Array = np.maximum(weights.max(-2), -weights.min(-2))
    return largest


def packed(planner: OpenClPlanner, weights: Value, format_: Format) -> Packed:
    """A constant is packed once, and anything else in each run."""
    *batch, depth, columns = weights.shape
    column_words = _SLAB // 2 * format_.planes
    slabs = ceil_div(depth, _DEEPEST_STEP) * (_DEEPEST_STEP // _SLAB)
    layout = TensorType(np.dtype(np.uint32), (*batch, slabs, _padded(columns) * column_words))
    overhung = TensorType(layout.dtype, (product(layout.shape) + _WIDEST_TILE * column_words,))
    if not (data := weights.data):
        target = Tensor.dense(planner.scratch(overhung).buffer, layout)
        _pack(planner, planner.tensor(weights), target, format_, {})
        return Packed(target, {})
    units_type = TensorType(FLOAT32, (product(batch) * _padded(columns) + _WIDEST_TILE,))

    def unit_fields(units: Any) -> dict[str, Any]:
        return {"units": planner.resource(units, units_type), "words_per_unit": slabs * column_words} if units else {}

    def make() -> tuple[Any, Any]:
        array = data.array()
        memory = planner.engine.allocate(sample(overhung.nbytes))
        units = planner.engine.holding(_units(array)) if format_.is_float16 else None
        plain = planner.resource(planner.engine.holding(array), weights.type)
        _pack(planner, plain, planner.resource(memory, layout), format_, unit_fields(units))
        run_now(planner.engine, planner.steps.pop())
        return memory, units

    memory, units = planner.resources.get((data, format_), make)
    return Packed(planner.resource(memory, layout), unit_fields(units))


def _padded(columns: Dim) -> Dim:
    return ceil_div(columns, 16) * 16


def _units(weights: Array) -> Array:
    """The power of two that each column's float16 weights count in."""
    columns = weights.shape[-1]
    exponents = np.frexp(_largest_in_columns(weights).reshape(-1, columns))[1] - _TOP_EXPONENT
    padded = np.pad(exponents, [(0, 0), (0, sample(_padded(columns)) - columns)])
    return np.ldexp(np.float32(1), np.pad(padded.ravel(), (0, _WIDEST_TILE)))


def _pack(planner: OpenClPlanner, b: Tensor, target: Tensor, format_: Format, units: dict[str, Any]) -> None:
    *batch, depth, columns = b.shape
    count = product(target.shape) // (4 * format_.planes)
    planner.launch(
        "pack",
        "pack",
        ceil_div(count, planner.threads),
        {"PLANES": format_.planes, "FLOAT16": format_.is_float16, "BATCH_RANK": len(batch)},
        any_size=True,
        b=b,
        out=target,
        count=count,
        slabs=target.shape[-2],
        depth=depth,
        columns=columns,
        batch_shape=batch,
        batch_strides=list(b.strides[:-2]),
        strides=list(b.strides[-2:]),
        **units,
    )


def constants(generation: TensorCores, tiling: Tiling, format_: Format) -> Constants:
    types = "f16.f16" if format_.is_float16 else "bf16.bf16"
    common = {"THREADS": 2 * tiling.rows, "STAGES": tiling.stages}
    common |= {"PLANES": format_.planes, "FLOAT16": format_.is_float16}
    if generation == TensorCores.HOPPER:
        return {**common, "WGMMA(sums, a, b, keep)": _wgmma(tiling.columns, types)}
    return {**common, "OPERAND_TYPES": f'"{types}"'}


def _wgmma(columns: int, types: str) -> str:
    """It names each of its registers: a thread's sums, its four words of A, then the descriptor of B."""
    count = columns // 2
    sums, a = (", ".join(f"%{n}" for n in numbers) for numbers in (range(count), range(count, count + 4)))
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{types}"
    text = f"{name} {{{sums}}}, {{{a}}}, %{count + 4}, %{count + 5}, 1, 1, 0;"
    outputs = ", ".join(f'"+f"(sums[{n}])' for n in range(count))
    inputs = ", ".join([*(f'"r"(a.s{n})' for n in range(4)), '"l"(b)', '"n"(keep)'])
    return f'asm volatile(HIDDEN "{text}" : {outputs} : {inputs})'
