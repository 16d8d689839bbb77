from libc.stdint cimport int32_t

from ..runtime.kernel cimport Int, round_up
from ..simd.simd cimport LANES
from .microkernel cimport CHUNK
from .pack_b cimport INT16, Panels


cdef struct AsideRows:  # those that are left as they are, and multiplied plainly. A block's lie together.
    int32_t* counts  # by block
    int32_t* indices  # by block, then place
    float* data


cdef struct Rows:  # of A, as the microkernel reads them
    float* data
    Int count
    Int stride
    Int block_stride
    float* scales  # by block, then row; NULL if all rows are plain, and 0 for a row of zeros
    float* terms
    Int capacity
    AsideRows aside


cdef Rows scaled_rows(const Panels* b, float* memory, Int capacity) noexcept nogil
cdef void scale_rows(
    const Rows* rows, const Panels* b, Int first, Int count, const float* source, Int stride
) noexcept nogil


cdef inline Rows plain_rows(const Panels* b, const float* data, Int count, Int stride) noexcept nogil:
    return Rows(<float*>data, count, stride, b.block, NULL, NULL, count, AsideRows(NULL, NULL, NULL))


cdef inline Int scaled_stride(const Panels* b) noexcept nogil:
    return round_up(b.block, 2 * LANES) * 3 // 2 if b.sliced and b.storage != INT16 else round_up(b.block, CHUNK)


cdef inline Int scaled_floats(const Panels* b, Int capacity) noexcept nogil:
    return b.blocks * round_up(capacity, LANES) * (2 * scaled_stride(b) + 3) + round_up(b.blocks, LANES)
