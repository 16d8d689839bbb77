"""Images in any layout, seen as blocks of a vector of channels each."""
from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES


cdef struct Blocks:  # steps are in elements
    float* data
    Int image_step
    Int pixel_step
    Int block_step
    Int channel_step


cdef inline float* block_at(const Blocks* b, Int image, Int pixel, Int channel) noexcept nogil:
    """`channel` is the first of a block."""
    return b.data + image * b.image_step + pixel * b.pixel_step + channel // LANES * b.block_step
