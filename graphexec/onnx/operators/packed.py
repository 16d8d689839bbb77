"""GGUF's quantised blocks of 32 numbers. Each format is a function from a matrix of blocks' bytes to their numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops.formulas import right_shift
from graphexec.ops.movement import concatenate, take
from graphexec.ops.quantised import unpack_bits
from graphexec.ops.views import reshape

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
_FP4_LEVELS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)  # doubled


def _half(blocks: Value, start: int) -> Value:
    every_half = np.arange(2**16, dtype=np.uint16).view(FLOAT16)
    low, high = (blocks[:, at : at + 1].astype(INT32) for at in (start, start + 1))
    return take(every_half, high * 256 + low).astype(FLOAT32)


def _nibbles(blocks: Value) -> Value:
    """The last 16 bytes: all their low halves, then all their high ones."""
    return concatenate([blocks[:, -16:] & 15, right_shift(blocks[:, -16:], 4)], 1).astype(INT32)


def _five_bits(blocks: Value) -> Value:
    return _nibbles(blocks) + unpack_bits(blocks[:, -20:-16], 1).astype(INT32) * 16


def _mxfp4(blocks: Value) -> Value:
    scales = (2.0 ** np.arange(-128, 128)).astype(FLOAT32)
    return take(_FP4_LEVELS, _nibbles(blocks)) * take(scales, blocks[:, :1].astype(INT32))


# The bytes in a block, and the function
FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, lambda blocks: (_nibbles(blocks) - 8) * _half(blocks, 0)),
    "gguf:q4_1": (20, lambda blocks: _nibbles(blocks) * _half(blocks, 0) + _half(blocks, 2)),
    "gguf:q5_0": (22, lambda blocks: (_five_bits(blocks) - 16) * _half(blocks, 0)),
    "gguf:q5_1": (24, lambda blocks: _five_bits(blocks) * _half(blocks, 0) + _half(blocks, 2)),
    "gguf:q8_0": (34, lambda blocks: blocks[:, 2:].astype(INT8) * _half(blocks, 0)),
    "gguf:q8_1": (36, lambda blocks: blocks[:, 4:].astype(INT8) * _half(blocks, 0)),
    "gguf:iq4_nl": (18, lambda blocks: take(_IQ4_LEVELS, _nibbles(blocks)) * _half(blocks, 0)),
    "gguf:mxfp4": (17, _mxfp4),
}


def _other_format(node: Node) -> dict[str, bool]:
    format = str(node.attributes.get("format"))
    return {f"the format {format}": format not in FORMATS}


@operator("DequantizePacked", lacks=_other_format)
def dequantize_packed(x: Value, *, format: str, shape: list[int], output_dtype: int = 1) -> Value:
    width, decode = FORMATS[format]
    return reshape(decode(reshape(x, (x.size // width, width))), shape).astype(dtype_of(output_dtype))
