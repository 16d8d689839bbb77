"""The inner loop of onnx/file/wire.py. A forest has millions of attribute elements, each with a tag of its own."""
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    VARINT = 0
    DELIMITED = 2
    FIXED32 = 5
    LONGEST_ELEMENT = 130  # bytes: a tag, a length of one byte, and a text


def read_run(buffer, Py_ssize_t position, Py_ssize_t end, uint8_t tag, list items):
    """Append the integers, floats or short texts that follow under this tag. Returns where the caller goes on."""
    cdef Py_buffer view
    cdef Py_ssize_t length = 1
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    try:
        while length and position + LONGEST_ELEMENT <= end and (<const uint8_t*>view.buf)[position] == tag:
            length = append_element(<const uint8_t*>view.buf + position + 1, tag & 7, items)
            position += length + (length > 0)
    finally:
        PyBuffer_Release(&view)
    return position


cdef Py_ssize_t append_element(const uint8_t* data, int wire, list items) except -1:
    """Its bytes, or 0 if it is left to the caller."""
    cdef uint64_t number = 0
    cdef float real
    cdef int at
    if wire == FIXED32:
        memcpy(&real, data, 4)
        items.append(real)
        return 4
    if wire == DELIMITED and data[0] < 0x80:
        items.append(PyUnicode_DecodeUTF8(<const char*>data + 1, data[0], "surrogateescape"))
        return 1 + data[0]
    for at in range(10 if wire == VARINT else 0):
        number |= <uint64_t>(data[at] & 0x7f) << 7 * at
        if data[at] < 0x80:
            items.append(<int64_t>number)
            return at + 1
    return 0
