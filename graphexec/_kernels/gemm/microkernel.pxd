from libc.stdint cimport int32_t

from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES

cdef extern from "simd.h":
    enum:
        VECTORS  # across a tile
        PANEL  # its columns
        PLAIN_ROWS  # its height, which is all that the registers allow
        SCALED_ROWS  # its height on scaled rows; this divides LANES
        REGISTERS
        CHUNK  # three vectors of words


cdef enum Arithmetic:
    FLOATS
    BFLOATS  # B is widened as it is loaded
    HALVES
    BFLOAT_WORDS  # A and B both have two bfloat16 to a word
    PAIRED_FLOATS
    SHORTS
    PAIRED_SHORTS


cdef struct Tile:
    # A word is a float, or two 16-bit numbers. Scaled rows of A take turns, a CHUNK of words each, and have no stride.
    const float* a
    Int a_stride
    const char* b
    Int b_stride  # bytes from word to word; only FLOATS looks at it
    Int words
    Int columns
    bint in_order  # whether a low tile must sum as a full one does, so that equal rows give equal results
    # The result is ((terms + A @ B) * b_scales * a_scales + sums) * scale + bias + residual, clamped.
    const float* a_terms  # without them, PAIRED_FLOATS multiplies its scaled rows plainly
    const float* a_scales  # without them, the result of int16 is whole vectors of terms + A @ B, in int32
    const float* b_scales  # a panel's terms follow its scales
    const float* sums
    const float* scale
    const float* bias
    const float* residual
    Int residual_stride
    int32_t clamps
    float low
    float high
    float* out
    Int out_stride
    Int rows_ahead  # if not 0, each tile claims the memory of the result so far below it
    # Weights arrive from memory, so the tiles on one block share the fetching of the next.
    const char* ahead
    Int ahead_stride  # bytes for each word


cdef void run_microkernel(const Tile* tile, Arithmetic arithmetic, Int first, Int end) noexcept nogil


cdef inline Int paired_chunks(Int words, bint shorts) noexcept nogil:
    """The chunks whose first two vectors are paired. With integers the trick pays even without a third."""
    return (words + LANES * shorts) // CHUNK
