from libc.stdint cimport uint8_t

from ..runtime.kernel cimport Int
from .window cimport Window

cdef enum:
    OVERRUN = 64  # bytes of room after each row that make gathering faster. Whatever room there is may be written.


cdef void im2col(
    const Window* window, const float* images, Int first, Int count, float* target, Int stride
) noexcept nogil
cdef void im2col_int8(
    const Window* window, const uint8_t* images, Int first, Int count, uint8_t* target, Int stride, uint8_t padding
) noexcept nogil
