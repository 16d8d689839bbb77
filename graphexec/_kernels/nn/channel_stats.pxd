from ..runtime.kernel cimport Int, Unrolled
from ..simd.simd cimport LANES, load, load_padded, madd, splat, vf, zeros


cdef inline vf deviations(const float* x, Int count, float centre, bint squared) noexcept nogil:
    """Lanes whose sum is that of x - centre, or of its square."""
    cdef vf totals[4]  # independent sums, to hide the latency of addition
    cdef vf gap, middle = splat(centre)
    cdef Int at = 0
    cdef Unrolled way
    for way in range(4):
        totals[way] = zeros()
    while at + 4 * LANES <= count:
        for way in range(4):
            gap = load(x + at + way * LANES) - middle
            totals[way] = madd(gap, gap, totals[way]) if squared else totals[way] + gap
        at += 4 * LANES
    while at < count:
        gap = load_padded(x + at, count - at, middle) - middle
        totals[0] = madd(gap, gap, totals[0]) if squared else totals[0] + gap
        at += LANES
    return (totals[0] + totals[1]) + (totals[2] + totals[3])
