"""Protobuf's wire format."""

import struct

import pytest

from graphexec.errors import ModelError, UnsupportedError
from graphexec.onnx.file.wire import Field, Span, parse

SCHEMA = {1: Field("ints", "int", True), 2: Field("floats", "float", True), 3: Field("text", "text")}
SCHEMA |= {4: Field("raw", "raw"), 5: Field("inner", SCHEMA)}
MINUS_ONE = b"\xff" * 9 + b"\x01"
FIELDS = [
    b"\x08" + MINUS_ONE,
    b"\x0a\x03\x01\xac\x02",
    b"\x15" + struct.pack("<f", -1),
    b"\x12\x08" + struct.pack("<2f", 0.5, 3),
    b"\x1a\x02hi",
    b"\x22\x03abc",
    b"\x2a\x02\x08\x07",
    b"\xa1\x0612345678",  # a field that the schema lacks
    b"\x2a\x02\x08\x08",
]


def test_packed_plain_and_merged_fields():
    buffer = b"".join(FIELDS)
    assert parse(buffer, SCHEMA) == {
        "ints": [-1, 1, 300],
        "floats": [-1, 0.5, 3],
        "text": "hi",
        "raw": Span(buffer.index(b"abc"), 3),
        "inner": {"ints": [7, 8]},
    }


@pytest.mark.parametrize("field", FIELDS)
def test_no_field_reaches_past_its_message(field):
    for length in range(1, len(field)):
        for buffer in (field[:length], b"\x2a" + bytes([length]) + field):
            with pytest.raises(ModelError, match="cut short"):
                parse(buffer, SCHEMA)


@pytest.mark.parametrize("buffer", [b"\x22" + MINUS_ONE, b"\x08" + b"\xff" * 11, b"\x0b", b"\x18\x01", b"\x28\x01"])
def test_what_is_not_protobuf(buffer):
    with pytest.raises(ModelError):
        parse(buffer, SCHEMA)


def test_deep_nesting():
    buffer = b""
    for _ in range(300):
        buffer = b"\x2a" + bytes([len(buffer) & 127 | 128, len(buffer) >> 7]) + buffer
    with pytest.raises(UnsupportedError, match="nested"):
        parse(buffer, SCHEMA)
