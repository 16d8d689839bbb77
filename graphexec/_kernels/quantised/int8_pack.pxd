from libc.stdint cimport int32_t, uint8_t

from ..gemm.microkernel cimport PANEL
from ..runtime.kernel cimport Int, ceil_div, offset_of


cdef struct PlainInt8:  # a stack of matrices, as they lie
    const uint8_t* data
    Int batch_rank
    Int* batch_shape
    Int* batch_strides
    Int matrices
    Int row_stride
    Int column_stride
    Int depth
    Int columns
    Int flip  # 128 for uint8, else 0
    const uint8_t* zeros
    Int zero_stride  # 1 if each column of each group has its own, else 0
    Int groups  # 1 if the matrices share their zero points


cdef struct PanelHeader:  # then come the words: four int8 of one column, for each column in turn
    int32_t sums[PANEL]  # of each column, less its zero points
    int32_t zeros[PANEL]


cdef inline const uint8_t* plain_column(const PlainInt8* p, Int matrix, Int column) noexcept nogil:
    return p.data + offset_of(matrix, p.batch_rank, p.batch_shape, p.batch_strides) + column * p.column_stride


cdef inline Int int8_words(Int depth) noexcept nogil:
    return ceil_div(depth, 4)


cdef inline int32_t* order_of(const PanelHeader* panel, Int words, Int vector) noexcept nogil:
    """Without HAS_INT8_DOTS, a panel ends with an order for each vector of its columns.

    That is the index of every word, couples first, and then how many of them are in couples.
    """
    return <int32_t*>(panel + 1) + PANEL * words + vector * (words + 1)


cdef Int int8_panel_bytes(Int depth) noexcept nogil
cdef void note_zeros(const PlainInt8* p, Int matrix, Int column, PanelHeader* header) noexcept nogil
cdef void pack_int8_panels(
    const PlainInt8* p, Int matrix, Int column, Int count, Int rows, char* packed
) noexcept nogil
