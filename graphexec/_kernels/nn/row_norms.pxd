from ..elementwise.chain cimport PostOps
from ..runtime.kernel cimport Int
from ..simd.simd cimport larger, madd, round_down, splat, square_root, vf, zeros
from ..simd.vmath cimport exp_below_one, log1p, negative

cpdef enum Normalisation:
    SOFTMAX
    LOG_SOFTMAX
    LAYER
    RMS


cdef inline bint has_epilogue(const PostOps* post) noexcept nogil:
    return post.scale or post.bias or post.residual or post.clamps


cdef inline void normalise_lanes(Int kind, float epsilon, vf* columns, Int count) noexcept nogil:
    """Each lane of the `count` vectors is a row."""
    cdef vf shift = zeros() if kind == LAYER or kind == RMS else columns[0]
    cdef vf term, total = zeros(), ones = zeros(), factor = splat(1), offset = zeros()
    cdef Int i
    for i in range(count if kind != RMS else 0):
        shift = shift + columns[i] if kind == LAYER else larger(columns[i], shift)
    shift = shift / splat(count) if kind == LAYER else shift
    for i in range(count):
        columns[i] = columns[i] - shift
        term = columns[i] * columns[i] if kind == LAYER or kind == RMS else exp_below_one(columns[i])
        if kind == LOG_SOFTMAX:
            ones, term = ones + round_down(term), term - round_down(term)
        elif kind == SOFTMAX:
            columns[i] = term
        total = total + term
    if kind == LOG_SOFTMAX:
        offset = negative(log1p(ones - splat(1) + total))
    else:
        factor = factor / (total if kind == SOFTMAX else square_root(total / splat(count) + splat(epsilon)))
    for i in range(count):
        columns[i] = madd(columns[i], factor, offset)
