"""Images in any layout, seen as blocks of a vector of channels each."""
from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES, choose, first_lanes, load, store, zeros


cdef struct Blocks:  # steps are in elements
    float* data
    Int image_step
    Int pixel_step
    Int block_step
    Int channel_step
    Int padding  # the lanes of the last block that hold no channel


cdef inline float* block_at(const Blocks* b, Int image, Int pixel, Int channel) noexcept nogil:
    """`channel` is the first of a block."""
    return b.data + image * b.image_step + pixel * b.pixel_step + channel // LANES * b.block_step


cdef inline void zero_padding(const Blocks* b, float* last_block, Int pixels) noexcept nogil:
    cdef Int _, step = b.pixel_step, channels = LANES - b.padding
    for _ in range(pixels if b.padding else 0):
        store(last_block, choose(first_lanes(channels), load(last_block), zeros()))
        last_block += step
