"""Protobuf's wire format, read by table. Unlike the protobuf package it imports at once and copies no weights."""

from __future__ import annotations

import mmap
import struct
from typing import Any, Literal, NamedTuple, TypeAlias

from graphexec._kernels.runtime.protobuf import read_run
from graphexec.errors import ModelError, UnsupportedError

Message: TypeAlias = dict[str, Any]
Buffer: TypeAlias = bytes | mmap.mmap

# "raw" is a Span of bytes. "numbers" is a repeated field of floats that is left as Spans of their bytes.
Kind: TypeAlias = Literal["int", "float", "text", "raw", "numbers"]

DEEPEST_MESSAGE = 200  # a subgraph is three messages below its parent
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_ELEMENTS = (("int", _VARINT), ("float", _FIXED32), ("text", _DELIMITED))
_SHORT_RUN = 8


class Field(NamedTuple):
    name: str
    kind: Kind | Schema
    repeated: bool = False


Schema: TypeAlias = dict[int, Field]


class Span(NamedTuple):
    """Bytes that were skipped, to be read straight into an array."""

    start: int
    length: int


def parse(buffer: Buffer, schema: Schema) -> Message:
    """The fields that `schema` names. One that is absent from the buffer is absent from the result."""
    try:
        return _message(buffer, 0, len(buffer), schema, 0, {})
    except IndexError:
        raise ModelError("it is cut short") from None


def _message(buffer: Buffer, position: int, end: int, schema: Schema, depth: int, message: Message) -> Message:
    """Adds to `message`, since protobuf merges the occurrences of one that is not repeated."""
    if depth > DEEPEST_MESSAGE:
        raise UnsupportedError(f"the model is nested more than {DEEPEST_MESSAGE} messages deep")
    while position < end:
        tag, start = _varint(buffer, position)
        wire = tag & 7
        if wire == _DELIMITED:
            length, start = _varint(buffer, start)
            position = start + length
        elif wire == _VARINT:
            number, position = _varint(buffer, start)
        elif wire in (_FIXED32, _FIXED64):
            position = start + (4 if wire == _FIXED32 else 8)
        else:
            raise ModelError("it is not in protobuf's format")
        if not start <= position <= end:
            raise IndexError
        if (field := schema.get(tag >> 3)) is None:
            continue

        name, kind, repeated = field
        items: list[Any]
        if kind == "text" and wire == _DELIMITED:
            items = [buffer[start:position].decode(errors="surrogateescape")]
        elif isinstance(kind, dict) and wire == _DELIMITED:
            items = [_message(buffer, start, position, kind, depth + 1, {} if repeated else message.get(name, {}))]
        elif kind == "int" and wire == _VARINT:
            items = [number]
        elif kind == "int" and wire == _DELIMITED and repeated:
            items = _varints(buffer, start, position)
        elif kind == "float" and (wire == _FIXED32 or (wire == _DELIMITED and repeated)):
            items = list(struct.unpack_from(f"<{(position - start) // 4}f", buffer, start))
        elif (kind == "raw" and wire == _DELIMITED) or (kind == "numbers" and wire != _VARINT):
            items = [Span(start, position - start)]
        else:
            raise ModelError(f"its field {name!r} is of the wrong kind")
        if not repeated:
            message[name] = items[0]
        elif name in message:
            message[name] += items
            if len(message[name]) > _SHORT_RUN and tag < 0x80 and (kind, wire) in _ELEMENTS:
                position = read_run(buffer, position, end, tag, message[name])
        else:
            message[name] = items
    return message


def _varint(buffer: Buffer, position: int) -> tuple[int, int]:
    """A signed 64-bit number, and the position after it."""
    number = buffer[position]
    if number < 0x80:
        return number, position + 1
    number &= 0x7F
    for count in range(1, 10):
        byte = buffer[position + count]
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return (number + 2**63) % 2**64 - 2**63, position + count + 1
    raise ModelError("it is not in protobuf's format")


def _varints(buffer: Buffer, position: int, end: int) -> list[int]:
    if (packed := buffer[position:end]).isascii():  # each is one byte, as zero points are
        return list(packed)
    numbers = []
    while position < end:
        number, position = _varint(buffer, position)
        numbers.append(number)
    return numbers
