"""What kernels/tensor_product.cl needs from Python: a format for B, B packed in it, and `wgmma` spelt out."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.opencl.arguments import run_now
from graphexec.opencl.blocks import BlockWeights, Reading, reading
from graphexec.opencl.engine import Engine, TensorCores
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.source import Constants
from graphexec.opencl.tiling import Format, Tiling
from graphexec.plan.structure import is_structured, row_sizes
from graphexec.plan.tensor import Tensor

_WIDEST_TILE = 256  # columns, by which a last tile may overhang B
_DEEPEST_STEP = 128
_K_SLICE = 32
_SHALLOWEST = 16  # shallower products would be mostly padding
_TOP_EXPONENT = 15  # of the largest weight of a column in float16
_SAFE_EXPONENTS = 64  # of a column's unit, either way; further out, the sums could leave float32's range
_SLIGHTEST_ROW = 2.0**-12  # of weights, beside the others
_PLANE_BITS = 8


class Packed(NamedTuple):
    b: Tensor  # as (..., k_slices, words), in the layout of kernels/pack.cl
    format: Format
    fields: dict[str, Any]  # what else the product reads of it


class _Choice(NamedTuple):
    format: Format
    units: Any = None  # on the device: the power of two that each column's float16 weights count in


def packed(planner: OpenClPlanner, weights: Value) -> Packed | None:
    """A plain constant is packed once, and anything else in each run. None where the tensor cores cannot serve."""
    *batch, depth, columns = weights.shape
    generation = planner.engine.tensor_cores
    if not generation or weights.dtype != FLOAT32 or less(depth, _SHALLOWEST):
        return None
    format_, units = _chosen(planner, weights)
    if not format_.is_float16 and not _planes_pay(planner.engine, format_):
        return None
    column_words = _K_SLICE // 2 * format_.planes
    k_slices = ceil_div(depth, _DEEPEST_STEP) * (_DEEPEST_STEP // _K_SLICE)
    layout = TensorType(np.dtype(np.uint32), (*batch, k_slices, _padded(columns) * column_words))
    overhung = TensorType(layout.dtype, (product(layout.shape) + _WIDEST_TILE * column_words,))
    fields: dict[str, Any] = {}
    if units:
        fields["units"] = planner.resource(units, TensorType(FLOAT32, (product(batch) * _padded(columns),)))
        fields["words_per_unit"] = k_slices * column_words

    def pack(source: Reading, target: Tensor) -> None:
        count = product(target.shape) // (4 * format_.planes)
        constants = {**source.constants, "PLANES": format_.planes, "FLOAT16": format_.is_float16}
        sizes: dict[str, Any] = {"count": count, "k_slices": k_slices, "depth": depth, "columns": columns}
        groups = ceil_div(count, planner.threads)
        planner.launch("pack", "pack", groups, constants, any_size=True, out=target, **sizes, **source.fields, **fields)

    def pack_once(data: Data) -> Any:
        memory = planner.engine.allocate(sample(overhung.nbytes))
        pack(_plain(planner.resource(planner.upload(data), weights.type)), planner.resource(memory, layout))
        run_now(planner.engine, planner.steps.pop())
        return memory

    if data := weights.data:
        b = planner.resource(planner.resources.get((data, format_), partial(pack_once, data)), layout)
    else:
        b = Tensor.dense(planner.scratch(overhung).buffer, layout)
        if isinstance(weights.op, BlockWeights):
            pack(reading(planner, weights.op.product, *weights.node.inputs), b)
        else:
            pack(_plain(planner.tensor(weights)), b)
    return Packed(b, format_, fields)


def _planes_pay(engine: Engine, format_: Format) -> bool:
    """By the data sheets, only a server card makes six products on tensor cores sooner than one without them."""
    return engine.tensor_cores >= TensorCores.AMPERE and (engine.is_for_servers or format_.planes == 1)


def _plain(b: Tensor) -> Reading:
    walk = {"batch_shape": list(b.shape[:-2]), "batch_strides": list(b.strides[:-2]), "strides": list(b.strides[-2:])}
    return Reading({"BATCH_RANK": len(b.shape) - 2}, {"b": b, **walk})


def _padded(columns: Dim) -> Dim:
    return ceil_div(columns, 16) * 16


def _chosen(planner: OpenClPlanner, weights: Value) -> _Choice:
    """What is not known until a run takes all three planes."""
    data = weights.data
    if isinstance(weights.op, BlockWeights) and planner.precision == "fast":
        parts = tuple(x.data for x in weights.node.inputs if x.data)
        data = Data.folded(weights.op, parts, weights.type) if len(parts) == len(weights.node.inputs) else None
    if not (data and data.size):
        return _Choice(Format(planes=3))
    return planner.resources.get((data, "format"), lambda: _choose(planner, data.array()))


def _choose(planner: OpenClPlanner, weights: Array) -> _Choice:
    weights = weights.reshape(-1, *weights.shape[-2:])
    largest = np.maximum(weights.max(1), -weights.min(1))
    if not np.isfinite(largest).all():
        return _Choice(Format(planes=3))
    exponents = np.frexp(largest)[1]
    if planner.precision == "fast" and np.abs(exponents).max() < _SAFE_EXPONENTS and _suits_float16(weights):
        padded = np.pad(exponents, [(0, 0), (0, -weights.shape[-1] % 16)])
        units = np.ldexp(np.float32(1), np.pad(padded.ravel(), (0, _WIDEST_TILE)) - _TOP_EXPONENT)
        return _Choice(Format(planes=1, is_float16=True), planner.engine.holding(units))
    bits = int(np.bitwise_or.reduce(weights.view(np.uint32), axis=None))
    return _Choice(Format(planes=1 + bool(bits % (1 << 2 * _PLANE_BITS)) + bool(bits % (1 << _PLANE_BITS))))


def _suits_float16(stack: Array) -> bool:
    """A feature that meets only slight weights could be huge and count for nothing, and yet set its row's scale."""
    return bool(row_sizes(stack).largest.min() >= _SLIGHTEST_ROW) and not is_structured(stack)


def constants(generation: TensorCores, tiling: Tiling, format_: Format) -> Constants:
    types = "f16.f16" if format_.is_float16 else "bf16.bf16"
    common = {"THREADS": 2 * tiling.rows * tiling.teams, "TEAMS": tiling.teams, "STAGES": tiling.stages}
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
