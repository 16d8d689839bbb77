from libc.stdint cimport int32_t, uint8_t

from ..runtime.kernel cimport Int
from .int8_epilogue cimport Epilogue
from .int8_pack cimport PanelHeader, PlainInt8


cdef struct Int8Product:  # some rows of A times one panel of B
    const uint8_t* a  # each row is read on to a whole word
    Int a_stride
    Int rows
    Int a_zero
    const int32_t* a_sums  # of each row; NULL if B has no zero points
    const PanelHeader* panel
    const char* ahead  # the next panel
    Int words
    Int columns


cdef void multiply_int8(const Int8Product* product, Epilogue* epilogue) noexcept nogil
cdef void multiply_by_columns(
    Int8Product p, const PlainInt8* b, Int matrix, Int column, Epilogue* epilogue
) noexcept nogil
