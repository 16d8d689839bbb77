"""Parses protobuf's wire format by a table of fields; see onnx/file/wire.py."""
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from graphexec.errors import ModelError, UnsupportedError

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5
    LONGEST_VARINT = 10
    DEEPEST_MESSAGE = 200  # a subgraph is three messages below its parent


cdef struct Cursor:
    const uint8_t* data
    Py_ssize_t position
    Py_ssize_t end


def read_message(buffer, dict schema, span):
    """`span(start, length)` stands for bytes that are skipped."""
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    try:
        return merge_message(Cursor(<const uint8_t*>view.buf, 0, view.len), schema, span, 0, {})
    finally:
        PyBuffer_Release(&view)


cdef dict merge_message(Cursor cursor, dict schema, span, int depth, dict message):
    """Adds to `message`, since protobuf merges the occurrences of one that is not repeated."""
    cdef Cursor payload
    cdef int64_t tag
    cdef int64_t last_tag = -1
    cdef int wire
    cdef list items = None
    if depth > DEEPEST_MESSAGE:
        raise UnsupportedError(f"the model is nested more than {DEEPEST_MESSAGE} messages deep")
    field = name = kind = repeated = None
    while cursor.position < cursor.end:
        tag = read_varint(&cursor)
        wire = tag & 7
        payload = read_payload(&cursor, wire)
        if tag != last_tag or tag < 0:  # a forest has millions of elements in a row, each with a tag of its own
            last_tag = tag
            field = schema.get(tag >> 3)
            if field is not None:
                name, kind, repeated = field
                items = message.setdefault(name, []) if repeated else None
        if field is None:
            continue

        if type(kind) is dict and wire == DELIMITED:
            value = merge_message(payload, kind, span, depth + 1, {} if repeated else message.get(name, {}))
        elif repeated and wire == DELIMITED and kind in ("int", "float"):
            append_packed(payload, kind == "float", items)
            continue
        elif (value := read_plain(payload, wire, kind, span)) is None:
            raise ModelError(f"its field {name!r} is of the wrong kind")
        if repeated:
            items.append(value)
        else:
            message[name] = value
    return message


cdef read_plain(Cursor payload, int wire, kind, span):
    """A number, a text or a span; None if the wire's type does not fit `kind`."""
    cdef Py_ssize_t length = payload.end - payload.position
    if wire == VARINT:
        return read_varint(&payload) if kind == "int" else None
    if wire == FIXED32 and kind == "float":
        return read_float(&payload)
    if wire == DELIMITED and kind == "text":
        return PyUnicode_DecodeUTF8(<const char*>payload.data + payload.position, length, "surrogateescape")
    if kind == "numbers" or (wire == DELIMITED and kind == "raw"):
        return span(payload.position, length)
    return None


cdef int append_packed(Cursor payload, bint are_floats, list items) except -1:
    while payload.position < payload.end:
        if are_floats:
            items.append(read_float(&payload))
        else:
            items.append(read_varint(&payload))
    return 0


cdef Cursor read_payload(Cursor* cursor, int wire) except *:
    """Step over a field's value, and give a cursor over just that."""
    cdef Py_ssize_t start = cursor.position
    if wire == VARINT:
        read_varint(cursor)
    elif wire == DELIMITED:
        start = skip(cursor, read_varint(cursor))
    elif wire in (FIXED32, FIXED64):
        skip(cursor, 4 if wire == FIXED32 else 8)
    else:
        raise ModelError("it is not in protobuf's format")
    return Cursor(cursor.data, start, cursor.position)


cdef int64_t read_varint(Cursor* cursor) except? -1:
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int count
    for count in range(LONGEST_VARINT):
        byte = cursor.data[skip(cursor, 1)]
        number |= <uint64_t>(byte & 0x7f) << 7 * count
        if byte < 0x80:
            return <int64_t>number
    raise ModelError("it is not in protobuf's format")


cdef float read_float(Cursor* cursor) except? -1:
    cdef float number
    memcpy(&number, cursor.data + skip(cursor, 4), 4)
    return number


cdef inline Py_ssize_t skip(Cursor* cursor, int64_t length) except -1:
    """Where the bytes that were stepped over begin. Every read is bounded here."""
    if not 0 <= length <= cursor.end - cursor.position:
        raise ModelError("it is cut short")
    cursor.position += length
    return cursor.position - length
