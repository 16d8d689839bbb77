"""Packs matrices of bytes for the byte tile: constants once, and others in a step of each run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec._kernels.byte_panels import HAS_ORDERS, HEADER_WORDS
from graphexec._kernels.panels import PANEL_COLUMNS, VECTOR_LANES
from graphexec.cpu.matmul import batch_fields
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.program import borrowed, run_now
from graphexec.cpu.weight_memory import weight_array
from graphexec.ir.dtypes import INT8, UINT8, Array, DType, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, ceil_div, product, sample
from graphexec.plan.tensor import Tensor


def packed(planner: CpuPlanner, columns: Value, zeros: Value) -> Tensor:
    """Panels for matrices that are given by their columns, as (..., columns, depth).

    There is one zero point, one for each column, or one for each column of each matrix.
    """
    *batch, count, depth = columns.shape
    words = ceil_div(depth, 4)
    orders = ceil_div(1 + words, VECTOR_LANES) if HAS_ORDERS else 0
    shape = (product(batch), ceil_div(count, PANEL_COLUMNS), HEADER_WORDS + words + orders, PANEL_COLUMNS, 4)
    fields = {"depth": depth, "columns": count, "flip": _flip(columns.dtype), **batch_fields(tuple(batch))}
    fields |= {"zero_stride": zeros.size != 1, "groups": 1 if zeros.size in (1, count) else shape[0]}

    def pack(run: Callable[..., None], plain: Tensor, strides: Shape, **others: Any) -> None:
        layout = {"batch_strides": list(strides[:-2]), "column_stride": strides[-2], "row_stride": strides[-1]}
        run(plain=plain, **layout, **fields, **others)

    data, zero_data = columns.data, zeros.data
    if not (data and zero_data):
        plain, panels = planner.tensor(columns), planner.scratch(TensorType(INT8, shape))
        emit = functools.partial(planner.emit, "PackBytes", "pack bytes")
        pack(emit, plain, plain.strides, zeros=planner.dense(zeros), packed=panels)
        return panels

    def make() -> Array:
        array, memory = data.array(), weight_array(tuple(map(sample, shape)), INT8)
        run = functools.partial(run_now, "PackBytes", planner.threads)
        pack(run, borrowed(array), array.strides, zeros=borrowed(zero_data.array().copy()), packed=borrowed(memory))
        data.keep_elsewhere(functools.partial(_unpack, memory, data.shape, data.dtype))
        return memory

    return planner.resource(planner.resources.get((data, zero_data, "byte panels"), make), TensorType(INT8, shape))


def has_zero_points(zeros: Value) -> bool:
    """Whether any is left once the weights are int8."""
    return not zeros.data or bool((zeros.data.array() != _flip(zeros.dtype)).any())


def _flip(dtype: DType) -> int:
    return 128 if dtype == UINT8 else 0


def _unpack(panels: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    words = panels[:, :, HEADER_WORDS:].swapaxes(2, 3).view(UINT8) ^ np.uint8(_flip(dtype))
    matrices, count, _, depth, _ = words.shape
    columns = words.reshape(matrices, count * PANEL_COLUMNS, 4 * depth)
    return columns[:, : shape[-2], : shape[-1]].reshape(shape).view(dtype)
