"""Rounds a row of floats to int8 in blocks, each with a scale of its own. The row's notes follow its last block."""
from libc.stdint cimport int32_t, uint8_t, uint64_t

from ..runtime.kernel cimport Int
from ..simd.simd cimport (
    LANES, choose, from_bits, is_equal, lane_maxima, lane_sums, larger, load_upto, multiply32, round_even, round_to_int,
    splat, splat_int, store, store_low_bytes, store_upto, vf, zeros, zip_high, zip_low,
)
from ..simd.vmath cimport abs
from .blockwise_gemm cimport BlockWeights


cdef struct BlockNote:  # on one block of a rounded row
    float scale
    int32_t term  # minus its sum, times the weights' zero point if they share one


cdef inline void split_nibbles(uint64_t* eights, Int count) noexcept nogil:
    """The low halves of a word's bytes are weights 0, 2, 4 and 6 of its eight, so A takes that order too."""
    cdef uint64_t x, swapped
    cdef Int i
    for i in range(count):
        x = eights[i]
        swapped = (x ^ x >> 8) & 0x0000ff000000ff00ULL  # bytes 1 and 2 of each four
        x ^= swapped ^ swapped << 8
        swapped = (x ^ x >> 16) & 0x00000000ffff0000ULL  # then the two middle pairs
        eights[i] = x ^ swapped ^ swapped << 16


cdef inline vf block_peaks(const float* x, Int count, Int block) noexcept nogil:
    """`count` elements exist from `x` on, which may end within the block."""
    cdef vf peaks = zeros()
    cdef Int at
    for at from 0 <= at < block by LANES:
        peaks = larger(peaks, abs(load_upto(x + at, max(count - at, 0))))
    return peaks


cdef inline vf round_block(const float* x, Int count, Int block, float shrink, uint8_t* steps) noexcept nogil:
    """Returns lanes that add up to the sum of the steps."""
    cdef vf value, total = zeros()
    cdef Int at
    for at from 0 <= at < block by LANES:
        value = round_even(load_upto(x + at, max(count - at, 0)) * splat(shrink))
        store_low_bytes(steps + at, round_to_int(value))
        total = total + value
    return total


cdef inline void round_blocks(
    const float* x, Int count, Int block, Int zero, uint8_t* steps, BlockNote* notes, bint are_whole
) noexcept nogil:
    """The first LANES blocks, or as many as there are. Each takes a lane in the sums across lanes."""
    cdef Int i, blocks = min((count + block - 1) // block, <Int>LANES)
    cdef vf lanes[LANES]
    cdef float shrinks[LANES]
    for i in range(blocks):
        lanes[i] = block_peaks(x + i * block, block if are_whole else count - i * block, block)
    for i in range(blocks, LANES):
        lanes[i] = zeros()
    cdef vf scales = lane_maxima(lanes) * splat(1.0 / 127)
    store(shrinks, choose(is_equal(scales, zeros()), zeros(), splat(1) / scales))
    for i in range(blocks):
        lanes[i] = round_block(
            x + i * block, block if are_whole else count - i * block, block, shrinks[i], steps + i * block
        )
    cdef vf sums = lane_sums(lanes)
    cdef vf spoiled = sums - sums  # NaN if any element is not finite
    sums = choose(is_equal(spoiled, zeros()), sums, zeros())
    cdef vf terms = from_bits(multiply32(round_to_int(sums), splat_int(-zero)))
    store_upto(<float*>notes, zip_low(scales + spoiled, terms), 2 * blocks)
    store_upto(<float*>notes + LANES, zip_high(scales + spoiled, terms), max(2 * blocks - LANES, 0))


cdef inline void round_row(const float* x, Int depth, const BlockWeights* w, char* target) noexcept nogil:
    cdef Int at, block = w.block, zero = w.zero
    cdef BlockNote* notes = <BlockNote*>(target + w.blocks * block)
    for at from 0 <= at < depth by LANES * block:
        if block == 32 and depth % 32 == 0:
            round_blocks(x + at, depth - at, 32, zero, <uint8_t*>target + at, notes, True)
        else:
            round_blocks(x + at, depth - at, block, zero, <uint8_t*>target + at, notes, False)
        notes += LANES
    if w.bits == 4:
        split_nibbles(<uint64_t*>target, w.blocks * block // 8)
