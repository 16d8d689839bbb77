from ..conv.indirection cimport Groups
from ..gemm.window cimport Window
from ..runtime.kernel cimport Int, Launch


cdef struct WeightGradient:
    Window window
    const float* x
    const float* gradient  # (pixels, filters)
    Int pixels
    Groups groups
    Int segments
    float* out  # (segments, taps, channels of a group, filters)
    Int mends  # whether `out` has a result already, which is to be replaced only where it is not finite
    # Derived:
    Int gradient_stride
    Int runs  # of a patch
    Int run_length
    Int in_pairs  # whether each row of a tile's sums is two channels, which spares a narrow tile half its loads
    Int cuts_runs  # whether it is the runs that are cut into tiles, or the length of each
    Int cuts
    Int tiles
    Int panels  # of a bundle of groups
    Int row_parts
    Int column_parts


cdef struct GradientPart:  # one task's
    Int segment
    Int first_tile
    Int end_tile
    Int first_panel
    Int end_panel


cdef void prepare_weight_gradient(WeightGradient* g, Launch* launch) noexcept nogil
cdef GradientPart part_of(const WeightGradient* g, Int index) noexcept nogil
cdef void add_pixels(
    const WeightGradient* g, const GradientPart* part, Int start, Int pixels, bint opens, bint closes, float* scratch
) noexcept nogil
