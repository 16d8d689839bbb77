"""Protobuf's wire format, read by table. Unlike the protobuf package it imports at once and copies no weights."""

from __future__ import annotations

import mmap
from typing import Any, Literal, NamedTuple, TypeAlias

from graphexec._kernels.runtime.protobuf import read_message

Message: TypeAlias = dict[str, Any]
Buffer: TypeAlias = bytes | mmap.mmap

# "raw" is a Span of bytes. "numbers" is a repeated field of floats that is left as Spans of their bytes.
Kind: TypeAlias = Literal["int", "float", "text", "raw", "numbers"]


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
    return read_message(buffer, schema, Span)
