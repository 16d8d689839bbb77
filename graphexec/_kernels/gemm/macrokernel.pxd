from ..elementwise.chain cimport PostOps
from ..runtime.kernel cimport Int, round_up
from ..simd.simd cimport LANES
from .microkernel cimport PANEL, PLAIN_ROWS, SCALED_ROWS, Tile
from .pack_a cimport Rows
from .pack_b cimport INT16, Panels, spare_floats


cdef enum Preparation:
    PLAIN
    SCALED
    SLICED


cdef struct Product:  # some rows of A times one panel of B
    const Rows* a
    const Panels* b
    const char* panel
    Int panel_stride  # 0, or the bytes between the rows of a float32 B that was never packed
    Int columns
    Int cold  # whether to fetch what follows this panel in memory
    const PostOps* post  # for its epilogue; may be NULL
    Int row  # where this is in the whole result
    Int column
    float* out
    Int out_stride
    float* spare  # `product_floats` of them; `out` may be the first, with a stride of PANEL


cdef bint can_slice(const Panels* b) noexcept nogil
cdef void multiply(const Product* product) noexcept nogil
cdef void multiply_by_transpose(
    const float* a, Int a_stride, Int rows, const float* b, Int b_stride, Int columns, Int depth, float* out,
    Int out_stride
) noexcept nogil


cdef inline Int product_floats(const Panels* b, Int rows) noexcept nogil:
    return round_up(rows, LANES) * PANEL + spare_floats(b)


cdef inline void attach_epilogue(Tile* t, const Product* p) noexcept nogil:
    cdef const PostOps* post = p.post
    t.scale = post.scale + p.column if post.scale else NULL
    t.bias = post.bias + p.column if post.bias else NULL
    t.residual = post.residual + p.row * post.residual_stride + p.column if post.residual else NULL
    t.residual_stride, t.clamps, t.low, t.high = post.residual_stride, post.clamps, post.low, post.high


cdef inline Preparation scales_rows(Panels* b, Int rows) noexcept nogil:
    """What to do to A's rows. A few of them wait for B's bytes, and gain nothing from pairs or slices."""
    b.in_order = rows > PLAIN_ROWS
    b.sliced = can_slice(b) and rows >= (64 if b.storage == INT16 else 32) and b.depth >= 192 and b.columns >= 64
    if b.sliced:
        return SLICED
    return SCALED if b.storage == INT16 or (b.paired and rows > PLAIN_ROWS) else PLAIN


cdef inline Int tile_height(Int preparation) noexcept nogil:
    """Rows must be split at multiples of this, so that results do not depend on the split."""
    return LANES if preparation == SLICED else SCALED_ROWS if preparation else PLAIN_ROWS
