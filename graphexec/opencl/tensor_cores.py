"""What kernels/tensor_product.cl needs from Python: B packed in a format, and `wgmma` spelt out."""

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
from graphexec.opencl.formats import ANY_WEIGHTS, TOP_EXPONENT, Choice, Elements, Format, choose
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.source import Constants
from graphexec.opencl.tiling import Tiling
from graphexec.plan.tensor import Tensor

_WIDEST_TILE = 256  # columns, by which a last tile may overhang B
_DEEPEST_STEP = 128
K_SLICE = 32
_COLUMN_WORDS = K_SLICE // 2  # in a plane of a slice
_SHALLOWEST = 16  # shallower products would be mostly padding
_MOST_ROWS_OF_BLOCKS = 96  # at 128, packing them first is as quick on an H100


class Packed(NamedTuple):
    b: Tensor  # its axes before the last two are the batch's
    format: Format
    generation: TensorCores  # of the kernel that reads it
    is_even: bool  # as in `Choice`
    constants: Constants
    fields: dict[str, Any]


def packed(planner: OpenClPlanner, weights: Value, rows: Dim, for_gemv: bool = False) -> Packed | None:
    """A plain constant is packed once, and anything else in each run. None where the tensor cores cannot serve."""
    *batch, depth, columns = weights.shape
    generation = planner.engine.tensor_cores
    if not generation or weights.dtype != FLOAT32 or less(depth, _SHALLOWEST):
        return None
    choice = _chosen(planner, weights)
    if not choice.format.rounds and not _planes_pay(planner.engine, choice.format):
        return None
    format_ = choice.for_gemv if for_gemv else choice.format
    k_slices = ceil_div(depth, _DEEPEST_STEP) * (_DEEPEST_STEP // K_SLICE)
    plane_step = _padded(columns) * _COLUMN_WORDS
    layout = TensorType(np.dtype(np.uint32), (*batch, k_slices, format_.planes * plane_step))
    overhung = TensorType(layout.dtype, (product(layout.shape) + _WIDEST_TILE * _COLUMN_WORDS,))
    constants: dict[str, int | str] = {"ELEMENTS": format_.elements, "PLANES": format_.planes}
    fields: dict[str, Any] = {}
    if (exponents := choice.exponents) is not None:
        units = planner.resources.get((choice, "units"), lambda: planner.engine.holding(_units(exponents)))
        fields["units"] = planner.resource(units, TensorType(FLOAT32, (product(batch) * _padded(columns),)))
        fields["words_per_unit"] = k_slices * format_.planes * _COLUMN_WORDS

    def pack(source: Reading, target: Tensor, spans: Dim, span: Dim) -> None:
        count = product(batch) * spans * _padded(columns)
        sizes: dict[str, Any] = {"count": count, "spans": spans, "span": span, "depth": depth, "columns": columns}
        own = {**source.constants, **constants}
        groups = ceil_div(count, planner.threads)
        planner.launch("pack", "pack", groups, own, any_size=True, out=target, **sizes, **source.fields, **fields)

    def pack_once(data: Data) -> Any:
        """One thread rounds a whole column, and carries its errors along."""
        memory = planner.engine.allocate(sample(overhung.nbytes))
        source = _plain(planner.resource(planner.upload(data), weights.type))
        pack(source, planner.resource(memory, layout), spans=1, span=k_slices)
        run_now(planner.engine, planner.steps.pop())
        return memory

    if data := weights.data:
        b = planner.resource(planner.resources.get((data, format_), partial(pack_once, data)), layout)
    else:
        if isinstance(weights.op, BlockWeights):
            source = reading(planner, weights.op.product, *weights.node.inputs)
            if _widens_as_it_goes(weights, format_, rows):
                generation = min(generation, TensorCores.AMPERE)
                constants |= source.constants
                fields |= source.fields
                return Packed(fields["scales"], format_, generation, choice.is_even, constants, fields)
        else:
            source = _plain(planner.tensor(weights))
        b = Tensor.dense(planner.scratch(overhung).buffer, layout)
        pack(source, b, spans=k_slices, span=1)
    return Packed(b, format_, generation, choice.is_even, constants, {**fields, "b": b, "plane_step": plane_step})


def _widens_as_it_goes(weights: Value, format_: Format, rows: Dim) -> bool:
    """Whether the product reads blockwise weights as they lie, as kernels/mma.cl can. Each tile widens its own."""
    is_constant = all(part.data for part in weights.node.inputs)
    return is_constant and format_.ring_planes == format_.planes and not less(_MOST_ROWS_OF_BLOCKS, rows)


def _planes_pay(engine: Engine, format_: Format) -> bool:
    """By the data sheets, only a server card makes several products on tensor cores sooner than one without them."""
    return engine.tensor_cores >= TensorCores.AMPERE and (engine.is_for_servers or format_.planes == 1)


def _plain(b: Tensor) -> Reading:
    walk = {"batch_shape": list(b.shape[:-2]), "batch_strides": list(b.strides[:-2]), "strides": list(b.strides[-2:])}
    return Reading({"BATCH_RANK": len(b.shape) - 2}, {"b": b, **walk})


def _padded(columns: Dim) -> Dim:
    return ceil_div(columns, 16) * 16


def _chosen(planner: OpenClPlanner, weights: Value) -> Choice:
    data = weights.data
    if isinstance(weights.op, BlockWeights) and planner.precision == "fast":
        parts = tuple(x.data for x in weights.node.inputs if x.data)
        data = Data.folded(weights.op, parts, weights.type) if len(parts) == len(weights.node.inputs) else None
    if not (data and data.size):
        return Choice(ANY_WEIGHTS, ANY_WEIGHTS)
    shape = (-1, *data.shape[-2:])
    return planner.resources.get((data, "format"), lambda: choose(data.array().reshape(shape), planner.precision))


def _units(exponents: Array) -> Array:
    padded = np.pad(exponents, [(0, 0), (0, -exponents.shape[1] % 16)])
    units: Array = np.ldexp(np.float32(1), np.pad(padded.ravel(), (0, _WIDEST_TILE)) - TOP_EXPONENT)
    return units


def constants(generation: TensorCores, tiling: Tiling, format_: Format) -> Constants:
    types = "f16.f16" if format_.elements == Elements.FLOAT16 else "bf16.bf16"
    common = {"THREADS": 2 * tiling.rows * tiling.teams, "TEAMS": tiling.teams, "STAGES": tiling.stages}
    common |= {"RING_PLANES": format_.ring_planes, "PERSISTS": tiling.persists, "NARROW_A": False}
    wgmma = {"WGMMA(sums, a, b, keep)": _wgmma(tiling.columns, types)} if generation == TensorCores.HOPPER else {}
    return {**common, **wgmma, "OPERAND_TYPES": f'"{types}"'}


def _wgmma(columns: int, types: str) -> str:
    """It names each of its registers: a thread's sums, its four words of A, then the descriptor of B."""
    count = columns // 2
    sums, a = (", ".join(f"%{n}" for n in numbers) for numbers in (range(count), range(count, count + 4)))
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{types}"
    text = f"{name} {{{sums}}}, {{{a}}}, %{count + 4}, %{count + 5}, 1, 1, 0;"
    outputs = ", ".join(f'"+f"(sums[{n}])' for n in range(count))
    inputs = ", ".join([*(f'"r"(a.s{n})' for n in range(4)), '"l"(b)', '"n"(keep)'])
    return f'asm volatile(HIDDEN "{text}" : {outputs} : {inputs})'
