from .chain cimport PostOps
from .kernel cimport Int
from .panels cimport INT16, Panels, spare_floats
from .scaling cimport Rows
from .tile cimport PANEL, PLAIN_ROWS, SCALED_ROWS


cdef struct Product:  # some rows of A times one panel of B
    const Rows* a
    const Panels* b
    const char* panel
    Int panel_stride  # 0, or the bytes between the rows of a float32 B that was never packed
    Int columns
    Int cold  # whether to fetch what follows this panel in memory
    const PostOps* post  # for its tail; may be NULL
    Int row  # where this is in the whole result
    Int column
    float* out
    Int out_stride
    float* spare  # `product_floats` of them; `out` may be the first, with a stride of PANEL


cdef void multiply(const Product* product) noexcept nogil
cdef void multiply_by_transpose(
    const float* a, Int a_stride, Int rows, const float* b, Int b_stride, Int columns, Int depth, float* out, Int out_stride
) noexcept nogil


cdef inline Int product_floats(const Panels* b, Int rows) noexcept nogil:
    return rows * PANEL + spare_floats(b)


cdef inline bint scales_rows(const Panels* b, Int rows) noexcept nogil:
    """Whether A should be scaled. A few rows wait for B's bytes, and gain nothing from the pair trick."""
    return b.storage == INT16 or (b.paired and rows > 4)


cdef inline Int tile_height(bint scaled) noexcept nogil:
    """Rows must be split at multiples of this, so that results do not depend on the split."""
    return SCALED_ROWS if scaled else PLAIN_ROWS
