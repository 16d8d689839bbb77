from libc.stdint cimport int32_t, uint8_t

from .byte_panels cimport PanelHeader, PlainBytes
from .byte_tail cimport Tail
from .kernel cimport Int


cdef struct ByteProduct:  # some rows of A times one panel of B
    const uint8_t* a  # each row is read on to a whole word
    Int a_stride
    Int rows
    Int a_zero
    const int32_t* a_sums  # of each row; NULL if B has no zero points
    const PanelHeader* panel
    const char* ahead  # the next panel
    Int words
    Int columns


cdef void multiply_bytes(const ByteProduct* product, Tail* tail) noexcept nogil
cdef void multiply_by_columns(ByteProduct p, const PlainBytes* b, Int matrix, Int column, Tail* tail) noexcept nogil
