"""Tensors of a model, each read from its file straight into an aligned array of its own."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graphexec import system
from graphexec.errors import ArgumentError, FileError, ModelError, UnsupportedError
from graphexec.ir.dtypes import UINT8, Array
from graphexec.ir.graph import HIGHEST_RANK
from graphexec.onnx.file.external import NOTHING_SUPPLIED, Supplied, locate
from graphexec.onnx.file.schema import ELEMENT_TYPES, dtype_of
from graphexec.onnx.file.wire import Message, Span

ReadAt = Callable[[memoryview, int], int]  # fills the start of a buffer from an offset, and says how much


def reading_file(file: BinaryIO) -> ReadAt:
    return partial(system.read_at, file)


def reading_bytes(contents: bytes) -> ReadAt:
    def read_at(buffer: memoryview, offset: int) -> int:
        buffer[:] = memoryview(contents)[offset : offset + len(buffer)]
        return len(buffer)

    return read_at


class TensorReader:
    """Any number of threads may use it at once."""

    def __init__(self, read_at: ReadAt, path: Path | None, supplied: Supplied = NOTHING_SUPPLIED) -> None:
        """External data lies beside `path`."""
        self._read_at = read_at
        self._path = supplied.folder / "model" if supplied.folder else path
        self._supplied = supplied
        self.external_files: dict[Path, os.stat_result] = {}  # as they were when first read

    def dense(self, tensor: Message) -> Array:
        label = f"tensor {tensor.get('name', '')!r}"
        code = tensor.get("data_type", 0)
        dtype = dtype_of(code)
        shape = _shape(label, tensor)
        count = math.prod(shape)
        bits = ELEMENT_TYPES[code].packed_bits
        nbytes = -(-count * bits // 8) if bits else count * dtype.itemsize

        if (given := self._supplied.tensors.get(tensor.get("name", ""))) is not None:
            if (given.dtype, given.shape) != (dtype, shape):
                raise ArgumentError(f"{label} is {dtype} of shape {shape}; got {given.dtype} of shape {given.shape}")
            return given.copy()
        if dtype.hasobject:
            elements = np.array(tensor.get("strings", []), object)
        elif "integers" in tensor and "raw" not in tensor:
            # Each integer holds the bits of one element, or a byte of them where they divide it.
            stored = np.array(tensor["integers"], np.int64).astype(f"u{min(dtype.itemsize, 8)}").view(UINT8)
            elements = stored if bits == 6 else _fitted(label, stored, nbytes, bits, count)
        else:
            spans = [tensor["raw"]] if "raw" in tensor else tensor.get("floats", [])
            stored = self._external(label, tensor, nbytes) if tensor.get("is_external") else _read(self._read_at, spans)
            elements = _fitted(label, stored, nbytes, bits, count)
        elements = elements != 0 if dtype.kind == "b" else elements.view(dtype)
        if elements.size != count:
            raise ModelError(f"{label} of shape {shape} holds {elements.size} elements")
        return elements.reshape(shape)

    def sparse(self, tensor: Message) -> Array:
        values, indices = self.dense(tensor.get("values", {})), self.dense(tensor.get("indices", {}))
        label = f"sparse tensor {tensor['values'].get('name', '')!r}"
        result = np.zeros(_shape(label, tensor), values.dtype)
        try:
            (result if indices.ndim == 2 else result.reshape(-1))[tuple(np.atleast_2d(indices.T))] = values
        except (IndexError, ValueError) as error:
            raise ModelError(f"the indices of {label} do not fit it: {error}") from None
        return result

    def _external(self, label: str, tensor: Message, nbytes: int) -> Array:
        entries = {entry.get("key"): entry.get("value", "") for entry in tensor.get("external_data", [])}
        location = entries.get("location", "")
        offset, length = entries.get("offset", "0"), entries.get("length", str(nbytes))
        if not all(text.isdecimal() and len(text) < 20 for text in (offset, length)):
            raise ModelError(f"{label} has the offset {offset!r} and the length {length!r}")
        span = Span(int(offset), int(length) or nbytes)  # writers give 0 for a length that they do not know
        if (contents := self._supplied.files.get(location)) is not None:
            if len(contents) < span.start + span.length:
                raise ModelError(f"the external data {location!r} is too short for {label}")
            return _read(reading_bytes(contents), [span])
        with (path := locate(self._path, label, location)).open("rb", buffering=0) as file:
            self.external_files.setdefault(path, os.fstat(file.fileno()))
            if file.seek(0, 2) < span.start + span.length:
                raise ModelError(f"the external data {str(path)!r} is too short for {label}")
            return _read(reading_file(file), [span])


def require_rank(label: str, rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise UnsupportedError(f"{label} has {rank} dimensions; the most is {HIGHEST_RANK}")


def _shape(label: str, tensor: Message) -> tuple[int, ...]:
    shape = tuple(tensor.get("dims", ()))
    require_rank(label, len(shape))
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise ModelError(f"{label} has the impossible shape {shape}")
    return shape


def _read(read_at: ReadAt, spans: list[Span]) -> Array:
    stored = np.empty(sum(span.length for span in spans), UINT8)
    rest = stored.data
    for start, length in spans:
        while length:  # one read gives at most 2 GB
            if not (count := read_at(rest[:length], start)):
                raise FileError("the file was cut short while it was being read")
            rest = rest[count:]
            start = start + count
            length = length - count
    return stored


def _fitted(label: str, stored: Array, nbytes: int, bits: int | None, count: int) -> Array:
    if stored.size != nbytes:
        raise ModelError(f"{label} holds {stored.size} bytes, but its shape needs {nbytes}")
    return stored if bits is None else _unpacked(stored, bits, count)


def _unpacked(stored: Array, bits: int, count: int) -> Array:
    """One byte for each element of a little-endian stream of bits."""
    if 8 % bits == 0:
        return np.ravel(stored[:, None] >> np.array(range(0, 8, bits), UINT8) & 2**bits - 1)[:count]
    stream = np.unpackbits(stored, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").reshape(-1)
