"""Images in any layout, seen as blocks of channels. A block has one or more whole vectors."""
from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES, choose, first_lanes, load, store, zeros


cdef struct Blocks:  # steps are in elements
    float* data
    Int image_step
    Int pixel_step
    Int block_step
    Int channel_step
    Int width  # the channels of a block
    Int padding  # how many of them the last block lacks


cdef inline float* vector_at(const Blocks* b, Int image, Int pixel, Int channel) noexcept nogil:
    """`channel` is the first of a vector."""
    cdef float* first_block = b.data + image * b.image_step + pixel * b.pixel_step
    return first_block + channel // b.width * b.block_step + channel % b.width


cdef inline void zero_padding(const Blocks* b, Int image, Int pixel, Int pixels, Int channels) noexcept nogil:
    cdef Int _, channel, kept, step = b.pixel_step, end = channels + b.padding if b.padding else 0
    cdef float* vector
    for channel from channels - channels % LANES <= channel < end by LANES:
        vector, kept = vector_at(b, image, pixel, channel), channels - channel
        for _ in range(pixels):
            store(vector, choose(first_lanes(kept), load(vector), zeros()) if kept > 0 else zeros())
            vector += step
