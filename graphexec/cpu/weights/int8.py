"""Matrices for the int8 microkernel: constants are packed once, and others by the product that reads them."""

import functools

import numpy as np

from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS, VECTOR_LANES
from graphexec._kernels.quantised.int8_pack import HAS_ORDERS, HEADER_WORDS
from graphexec.cpu import structs
from graphexec.cpu.arguments import borrowed, run_now
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights.memory import weight_array
from graphexec.ir.dtypes import INT8, UINT8, Array, DType, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, ceil_div, product, sample
from graphexec.plan.tensor import Tensor


def gemm_by(planner: CpuPlanner, columns: Value, zeros: Value) -> structs.Int8Gemm:
    """A product that has only its B so far, from matrices that are given by their columns, as (..., columns, depth).

    There is one zero point, one for each column, or one for each column of each matrix.
    """
    *batch, count, depth = columns.shape

    def plain_int8(data: Tensor, strides: Shape, zero_points: Tensor) -> structs.PlainInt8:
        return structs.PlainInt8(
            data=data,
            batch_rank=len(batch),
            batch_shape=batch,
            batch_strides=strides[:-2],
            matrices=product(batch),
            column_stride=strides[-2],
            row_stride=strides[-1],
            depth=depth,
            columns=count,
            flip=_flip(columns.dtype),
            zeros=zero_points,
            zero_stride=zeros.size != 1,
            groups=1 if zeros.size in (1, count) else product(batch),
        )

    gemm = structs.Int8Gemm(depth=depth, columns=count)
    data, zero_data = columns.data, zeros.data
    if not (data and zero_data):
        plain = planner.tensor(columns)
        return gemm.replace(plain_b=plain_int8(plain, plain.strides, planner.dense(zeros)))
    words = ceil_div(depth, 4)
    orders = ceil_div(1 + words, VECTOR_LANES) if HAS_ORDERS else 0
    shape = (product(batch), ceil_div(count, PANEL_COLUMNS), HEADER_WORDS + words + orders, PANEL_COLUMNS, 4)

    def pack() -> Array:
        array = data.array()
        memory = weight_array(tuple(map(sample, shape)), INT8)
        plain = plain_int8(borrowed(array), array.strides, borrowed(zero_data.array().copy()))
        run_now(structs.PackInt8(plain=plain, packed=borrowed(memory)), planner.threads)
        data.keep_elsewhere(functools.partial(_unpack, memory, data.shape, data.dtype))
        return memory

    panels = planner.resources.get((data, zero_data, "int8 panels"), pack)
    return gemm.replace(b=planner.resource(panels, TensorType(INT8, shape)))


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
