"""What becomes of the int32 sums of a product of bytes: they are rescaled, added to, clamped and rounded."""
from libc.stdint cimport uint8_t

from .chain cimport PostOps
from .kernel cimport Int
from .requantise cimport (
    Reader, Requantise, Rounder, clamp_steps, first_rounder, load_steps, reader_of, rounder_of, store_steps,
)
from .simd cimport (
    LANES, from_bits, larger, load_upto, madd, round_even, smaller, splat, store_upto, to_float, vf, vi, zeros,
)
from .tile cimport VECTORS


cdef struct Rescaling:
    const float* a_scale  # without scales, the result is int32
    const float* b_scales
    Int b_scale_stride
    PostOps post  # just its bias, if the result is bytes
    Requantise bytes


cdef enum Ending:
    INTEGERS
    REALS
    REALS_WITH_RESIDUAL
    BYTES
    BYTES_WITH_RESIDUAL


cdef struct Tail:  # a Rescaling, ready for one panel
    Ending ending
    vf scale[VECTORS]
    vf bias[VECTORS]
    Rounder rounder  # for real results, just their bounds
    Reader residual_reader
    vf own_weight
    vf residual_weight
    Rounder sum_rounder
    char* out  # strides are in bytes
    Int out_stride
    const char* residual
    Int residual_stride


cdef inline void aim_at_reals(Tail* tail, const Rescaling* r, Int row, Int column) noexcept nogil:
    cdef const PostOps* post = &r.post
    tail.ending = INTEGERS if not r.b_scales else REALS_WITH_RESIDUAL if post.residual else REALS
    tail.rounder.low, tail.rounder.high = splat(<float>post.low), splat(<float>post.high)
    tail.out, tail.out_stride = <char*>(post.out + row * post.out_stride + column), 4 * post.out_stride
    tail.residual = <const char*>(post.residual + row * post.residual_stride + column)
    tail.residual_stride = 4 * post.residual_stride


cdef inline void aim_at_bytes(Tail* tail, const Requantise* r, Int row, Int column) noexcept nogil:
    cdef int j
    tail.ending, tail.rounder = BYTES_WITH_RESIDUAL if r.residual else BYTES, first_rounder(r)
    tail.out, tail.out_stride = <char*>r.out + row * r.out_stride + column, r.out_stride
    tail.residual, tail.residual_stride = <const char*>r.residual + row * r.residual_stride + column, r.residual_stride
    for j in range(VECTORS):
        tail.scale[j] = tail.scale[j] / splat(<float>r.rounding.scale)
        tail.bias[j] = tail.bias[j] / splat(<float>r.rounding.scale)
    if r.residual:
        tail.residual_reader, tail.sum_rounder = reader_of(&r.residual_coding), rounder_of(&r.sum_rounding)
        tail.own_weight = splat(<float>(r.rounding.scale / r.sum_rounding.scale))
        tail.residual_weight = splat(<float>(r.residual_scale / r.sum_rounding.scale))


cdef inline void prepare_tail(Tail* tail, const Rescaling* r, Int row, Int column, Int columns) noexcept nogil:
    """For a panel of the result, from `row` down."""
    cdef Int j, at, count
    cdef vf scale = zeros()
    for j in range(VECTORS):
        at, count = column + j * LANES, max(columns - j * LANES, 0)
        if r.b_scales:
            scale = load_upto(r.b_scales + at, count) if r.b_scale_stride else splat(r.b_scales[0])
            scale = scale * splat(r.a_scale[0])
        tail.scale[j] = scale * load_upto(r.post.scale + at, count) if r.post.scale else scale
        tail.bias[j] = load_upto(r.post.bias + at, count) if r.post.bias else zeros()
    if r.bytes.out:
        aim_at_bytes(tail, &r.bytes, row, column)
    else:
        aim_at_reals(tail, r, row, column)


cdef inline void finish_vector(const Tail* tail, Ending ending, vi sums, int j, Int count) noexcept nogil:
    cdef Int at = j * LANES * (1 if ending >= BYTES else 4)
    cdef vf other, x = madd(to_float(sums), tail.scale[j], tail.bias[j])
    if ending == INTEGERS:
        store_upto(<float*>(tail.out + at), from_bits(sums), count)
    elif ending == BYTES:
        store_steps(tail.rounder, <uint8_t*>tail.out + at, x, count)
    elif ending == BYTES_WITH_RESIDUAL:
        other = load_steps(tail.residual_reader, <const uint8_t*>tail.residual + at, count) * tail.residual_weight
        x = madd(round_even(clamp_steps(tail.rounder, x)), tail.own_weight, other)
        store_steps(tail.sum_rounder, <uint8_t*>tail.out + at, x, count)
    else:
        if ending == REALS_WITH_RESIDUAL:
            x = x + load_upto(<const float*>(tail.residual + at), count)
        store_upto(<float*>(tail.out + at), smaller(tail.rounder.high, larger(tail.rounder.low, x)), count)


cdef inline void move_down(Tail* tail, Int rows) noexcept nogil:
    tail.out, tail.residual = tail.out + rows * tail.out_stride, tail.residual + rows * tail.residual_stride
