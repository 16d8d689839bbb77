"""Lists where an array is true. NumPy's loop for several axes takes as long over a false element as over a true one."""
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cnp.import_array()


def coordinates(mask):
    """The positions of the true elements of `mask`, with a row for each of its axes. It has at least one."""
    cdef cnp.ndarray truths = np.array(mask, np.bool_, order="C")  # a copy, which no other thread can change
    cdef int64_t count = np.count_nonzero(truths)
    cdef cnp.ndarray result = np.empty((truths.ndim, count), np.int64)
    with nogil:
        list_all(<uint8_t*>truths.data, truths.ndim, truths.shape, <int64_t*>result.data, count)
    return result


cdef void list_all(const uint8_t* row, int rank, const cnp.npy_intp* shape, int64_t* out, int64_t count) noexcept nogil:
    cdef int64_t position[64]  # of the row, on the other axes
    cdef int64_t end, at
    cdef int64_t listed = 0, length = shape[rank - 1]
    cdef int axis
    for axis in range(rank):
        position[axis] = 0
    while listed < count:
        end = list_row(row, length, out + (rank - 1) * count, listed, count)
        for axis in range(rank - 1):
            for at in range(listed, end):
                out[axis * count + at] = position[axis]
        listed = end
        row += length
        for axis in reversed(range(rank - 1)):
            position[axis] += 1
            if position[axis] < shape[axis]:
                break
            position[axis] = 0


cdef inline int64_t list_row(
    const uint8_t* row, int64_t length, int64_t* out, int64_t listed, int64_t count
) noexcept nogil:
    """Returns how many are listed then. Each position is written, and kept only if it is true."""
    cdef int64_t start, at
    cdef uint64_t eight
    for start from 0 <= start < length by 8:
        if start + 8 <= length:
            memcpy(&eight, row + start, 8)
            if not eight:
                continue
        for at in range(start, min(start + 8, length)):
            if listed == count:
                return listed
            out[listed] = at
            listed += row[at] != 0
    return listed
