from ..runtime.kernel cimport CACHE_LINE, Int, ceil_div, round_up
from .microkernel cimport PANEL
from .spread cimport LEAST_ROW_SPREAD

cpdef enum Storage:
    FLOAT32
    BFLOAT16  # the two narrow floats are used only where they lose nothing
    FLOAT16
    INT16
    BFLOAT16_WORDS  # packed as FLOAT32, from words that hold two rows each. A is such words too, and depth counts them.

cdef enum:
    # By Cauchy-Schwarz, two int16 vectors of this norm cannot overflow int32, even once rounded: 46340 ** 2 < 2 ** 31.
    SHORT_NORM = 46300
    SHORT_PEAK = 16383  # so that the pair trick's sums fit int16
    # A scaled block begins with its columns' scales, their pair terms, and the spread that they need of A's rows.
    SPREAD_AT = 2 * PANEL
    HEADER_BYTES = 4 * SPREAD_AT + CACHE_LINE


cdef struct Panels:  # a matrix B, packed for the microkernel
    char* data
    Int storage
    Int scaled  # whether each block has a header
    Int paired  # whether the pair trick is used
    Int depth
    Int columns
    const float* sizes  # of B's rows, for judging A's (spread.pyx); NULL if they are all alike
    double spread  # what A's rows are held to, if that is more than LEAST_ROW_SPREAD
    const float* balance  # for int16: what each row was divided by, and A's columns are to be multiplied by; or NULL
    # Derived:
    Int block  # rows of B to a block; the last may have fewer
    Int blocks
    Int block_bytes
    Int panel_bytes
    Int panels
    Int sliced  # whether this product runs on AMX
    Int in_order  # whether it has several tiles of rows, which must all sum alike


cdef void lay_out(Panels* b, Int longest_block) noexcept nogil
cdef void lay_out_weights(Panels* b) noexcept nogil
cdef bint pack_panel(
    const Panels* b, Int panel, char* target, const float* source, Int row_stride, Int column_stride, float* spare
) noexcept nogil
cdef void read_block(const Panels* b, const char* packed, Int block, float* target) noexcept nogil
cdef void widen_scaled_block(const Panels* b, const char* packed, Int block, float* target) noexcept nogil


cdef inline Int block_depth(const Panels* b, Int block) noexcept nogil:
    return min(b.block, b.depth - block * b.block)


cdef inline float row_spread(const Panels* b) noexcept nogil:
    """Rows with less are set aside, and blocks that need more are not paired."""
    return max(b.spread, <double>LEAST_ROW_SPREAD)


cdef inline Int words_in(const Panels* b, Int depth) noexcept nogil:
    return ceil_div(depth, 2) if b.storage == INT16 else depth


cdef inline Int word_bytes(const Panels* b) noexcept nogil:
    return PANEL * (2 if b.storage == BFLOAT16 or b.storage == FLOAT16 else 4)


cdef inline Int spare_floats(const Panels* b) noexcept nogil:
    """The room to work on one block as floats."""
    return round_up(b.block, 2) * PANEL
