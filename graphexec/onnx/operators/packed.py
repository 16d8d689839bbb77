"""GGUF's quantised blocks of 32 or 256 numbers. A format is a function from rows of blocks' bytes to their numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8
from graphexec.ir.graph import Value
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator
from graphexec.ops.formulas import right_shift
from graphexec.ops.movement import concatenate, take
from graphexec.ops.quantised import unpack_bits
from graphexec.ops.views import expand_dims, reshape

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
_FP4_LEVELS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)  # doubled


def _half(blocks: Value, start: int) -> Value:
    every_half = np.arange(2**16, dtype=np.uint16).view(FLOAT16)
    low, high = (blocks[:, at : at + 1].astype(INT32) for at in (start, start + 1))
    return take(every_half, high * 256 + low).astype(FLOAT32)


def _planes(packed: Value, bits: int, run: int) -> Value:
    """For each `run` of bytes: the lowest field of `bits` in all of them, then the next, and so on."""
    count, width = packed.shape
    shifts = np.arange(0, 8, bits, dtype=UINT8)[:, None]
    fields = right_shift(reshape(packed, (count, width // run, 1, run)), shifts) & (2**bits - 1)
    return reshape(fields, (count, width * 8 // bits)).astype(INT32)


def _nibbles(blocks: Value) -> Value:
    return _planes(blocks[:, -16:], 4, 16)


def _five_bits(blocks: Value) -> Value:
    return _nibbles(blocks) + unpack_bits(blocks[:, -20:-16], 1).astype(INT32) * 16


def _mxfp4(blocks: Value) -> Value:
    scales = (2.0 ** np.arange(-128, 128)).astype(FLOAT32)
    return take(_FP4_LEVELS, _nibbles(blocks)) * take(scales, blocks[:, :1].astype(INT32))


def _by_group(levels: Value, scales: Value, minima: Value | None = None) -> Value:
    """A block of 256 is cut into as many groups as it has scales."""
    count, groups = scales.shape
    numbers = reshape(levels, (count, groups, 256 // groups)) * expand_dims(scales, 2)
    return numbers if minima is None else numbers - expand_dims(minima, 2)


def _q2_k(blocks: Value) -> Value:
    factors = _planes(blocks[:, :16], 4, 16)
    levels = _planes(blocks[:, 16:80], 2, 32)
    return _by_group(levels, factors[:, :16] * _half(blocks, 80), factors[:, 16:] * _half(blocks, 82))


def _q3_k(blocks: Value) -> Value:
    levels = _planes(blocks[:, 32:96], 2, 32) + 4 * _planes(blocks[:, :32], 1, 32) - 4
    scales = _planes(blocks[:, 96:104], 4, 8) + 16 * _planes(blocks[:, 104:108], 2, 4) - 32
    return _by_group(levels, scales * _half(blocks, 108))


def _q4_k(blocks: Value, fifth_bits: Value | int = 0) -> Value:
    """Eight scales and eight minima of six bits lie in twelve bytes. The first four of each have their own byte."""
    own = blocks[:, 4:12].astype(INT32)
    others = _planes(blocks[:, 12:16], 4, 4) + 16 * right_shift(own, 6)
    scales, minima = (concatenate([own[:, at : at + 4] & 63, others[:, at : at + 4]], 1) for at in (0, 4))
    levels = _planes(blocks[:, -128:], 4, 32) + 16 * fifth_bits
    return _by_group(levels, scales * _half(blocks, 0), minima * _half(blocks, 2))


def _q6_k(blocks: Value) -> Value:
    levels = _planes(blocks[:, :128], 4, 64) + 16 * _planes(blocks[:, 128:192], 2, 32) - 32
    return _by_group(levels, blocks[:, 192:208].astype(INT8) * _half(blocks, 208))


# The bytes in a block, and the function
FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, lambda blocks: (_nibbles(blocks) - 8) * _half(blocks, 0)),
    "gguf:q4_1": (20, lambda blocks: _nibbles(blocks) * _half(blocks, 0) + _half(blocks, 2)),
    "gguf:q5_0": (22, lambda blocks: (_five_bits(blocks) - 16) * _half(blocks, 0)),
    "gguf:q5_1": (24, lambda blocks: _five_bits(blocks) * _half(blocks, 0) + _half(blocks, 2)),
    "gguf:q8_0": (34, lambda blocks: blocks[:, 2:].astype(INT8) * _half(blocks, 0)),
    "gguf:q8_1": (36, lambda blocks: blocks[:, 4:].astype(INT8) * _half(blocks, 0)),
    "gguf:q2_k": (84, _q2_k),
    "gguf:q3_k": (110, _q3_k),
    "gguf:q4_k": (144, _q4_k),
    "gguf:q5_k": (176, lambda blocks: _q4_k(blocks, _planes(blocks[:, 16:48], 1, 32))),
    "gguf:q6_k": (210, _q6_k),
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
