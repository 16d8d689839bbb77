from ..runtime.kernel cimport Int, round_up
from ..simd.simd cimport LANES
from .microkernel cimport CHUNK
from .pack_b cimport INT16, Panels


cdef struct Rows:  # of A, as the tile reads them
    float* data
    Int count
    Int stride
    Int block_stride
    float* scales  # by block, then row; NULL if the rows are plain. Negative for a tile's rows that were left plain.
    float* terms
    Int capacity


cdef Rows scaled_rows(const Panels* b, float* memory, Int capacity) noexcept nogil
cdef void scale_rows(
    const Rows* rows, const Panels* b, Int first, Int count, const float* source, Int stride
) noexcept nogil


cdef inline Rows plain_rows(const Panels* b, const float* data, Int count, Int stride) noexcept nogil:
    return Rows(<float*>data, count, stride, b.block, NULL, NULL, count)


cdef inline Int scaled_stride(const Panels* b) noexcept nogil:
    """A tile has this room for each row, whether they are scaled and take turns or were left plain."""
    return round_up(b.block, 2 * LANES) * 3 // 2 if b.sliced and b.storage != INT16 else round_up(b.block, CHUNK)


cdef inline Int scaled_floats(const Panels* b, Int capacity) noexcept nogil:
    return b.blocks * round_up(capacity, LANES) * (scaled_stride(b) + 2)
