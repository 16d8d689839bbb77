"""Loops between arrays and Python's strings and dicts, which hold the GIL."""
cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

cnp.import_array()

cdef enum:
    KEPT_LOOKUPS = 64


def codes_of(cnp.ndarray texts, dict codes, int64_t default):
    """The int64 that each element of an array of objects has in `codes`."""
    cdef cnp.ndarray dense = cnp.PyArray_FROM_OTF(texts, cnp.NPY_OBJECT, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(texts.ndim, texts.shape, cnp.NPY_INT64, 0)
    cdef PyObject** items = <PyObject**>cnp.PyArray_DATA(dense)
    cdef int64_t* out = <int64_t*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t at
    for at in range(cnp.PyArray_SIZE(dense)):
        if at and items[at] == items[at - 1]:  # padding
            out[at] = out[at - 1]
        else:
            code = codes.get(<object>items[at])
            out[at] = default if code is None else code
    return result


def padded(list rows, padding):
    """A matrix of objects from lists, each filled out to the longest."""
    cdef list row
    cdef cnp.npy_intp shape[2]
    cdef Py_ssize_t at
    shape[0] = len(rows)
    shape[1] = 0
    for row in rows:
        shape[1] = max(shape[1], len(row))
    cdef cnp.ndarray result = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_OBJECT)  # of null pointers
    cdef PyObject** out = <PyObject**>cnp.PyArray_DATA(result)
    for row in rows:
        for at in range(shape[1]):
            item = row[at] if at < len(row) else padding
            Py_INCREF(item)
            out[at] = <PyObject*>item
        out += shape[1]
    return result


def runs_of(bytes is_member, str text):
    """The longest runs of members. `is_member` has a flag for each ASCII character, then one for all others."""
    cdef const char* flags = is_member
    cdef list runs = []
    cdef Py_ssize_t at, start = 0
    cdef Py_UCS4 character
    for at, character in enumerate(text):
        if not flags[min(<uint32_t>character, 128)]:
            if start < at:
                runs.append(text[start:at])
            start = at + 1
    if start < len(text):
        runs.append(text[start:])
    return runs


def texts_of(cnp.ndarray codes, dict texts, default):
    """The object that each integer has in `texts`. A classifier has few labels, so the last look-ups are kept."""
    cdef cnp.ndarray dense = cnp.PyArray_FROM_OTF(codes, cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray result = cnp.PyArray_SimpleNew(codes.ndim, codes.shape, cnp.NPY_OBJECT)  # of null pointers
    cdef const int64_t* items = <const int64_t*>cnp.PyArray_DATA(dense)
    cdef PyObject** out = <PyObject**>cnp.PyArray_DATA(result)
    cdef Py_ssize_t last_at[KEPT_LOOKUPS]  # by the low bits of a code
    cdef Py_ssize_t at, last
    for at in range(KEPT_LOOKUPS):
        last_at[at] = -1
    for at in range(cnp.PyArray_SIZE(dense)):
        last = last_at[items[at] & (KEPT_LOOKUPS - 1)]
        text = <object>out[last] if last >= 0 and items[last] == items[at] else texts.get(items[at], default)
        Py_INCREF(text)
        out[at] = <PyObject*>text
        last_at[items[at] & (KEPT_LOOKUPS - 1)] = at
    return result


def zip_rows(list keys, cnp.ndarray x):
    """A dict for each row of float32. `x` has a whole number of rows as long as the keys."""
    cdef cnp.ndarray dense = cnp.PyArray_FROM_OTF(x, cnp.NPY_FLOAT32, cnp.NPY_ARRAY_IN_ARRAY)
    cdef const float* value = <const float*>cnp.PyArray_DATA(dense)
    cdef list rows = []
    cdef dict row
    for _ in range(cnp.PyArray_SIZE(dense) // max(len(keys), 1)):
        row = {}
        for key in keys:
            row[key] = <double>value[0]
            value += 1
        rows.append(row)
    return rows


cdef inline uint32_t rotated(uint32_t x, int bits) noexcept:
    return x << bits | x >> (32 - bits)


cdef uint32_t murmur_hash(const uint8_t* data, Py_ssize_t length, uint32_t state) noexcept:
    """The 32-bit MurmurHash3."""
    cdef Py_ssize_t at
    cdef uint32_t word
    for at in range(0, length, 4):
        word = 0
        memcpy(&word, data + at, min(length - at, 4))
        state ^= rotated(word * <uint32_t>0xcc9e2d51U, 15) * <uint32_t>0x1b873593U
        if at + 4 <= length:
            state = rotated(state, 13) * 5 + <uint32_t>0xe6546b64U
    state ^= <uint32_t>length
    state = (state ^ state >> 16) * <uint32_t>0x85ebca6bU
    state = (state ^ state >> 13) * <uint32_t>0xc2b2ae35U
    return state ^ state >> 16


def murmur_hashes(cnp.ndarray x, uint32_t seed):
    """Of each string as UTF-8, or of each number's bytes, as uint32."""
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(x.ndim, x.shape, cnp.NPY_UINT32, 0)
    cdef uint32_t* out = <uint32_t*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t at, size = cnp.PyArray_ITEMSIZE(x)
    cdef bytes data
    if cnp.PyArray_ISOBJECT(x):
        for at, text in enumerate(x.flat):
            data = (<str?>text).encode("utf-8", "surrogateescape")
            out[at] = murmur_hash(data, len(data), seed)
    else:
        data = x.tobytes()
        for at in range(cnp.PyArray_SIZE(x)):
            out[at] = murmur_hash(<const uint8_t*>data + at * size, size, seed)
    return result
