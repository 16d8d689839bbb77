"""What becomes of the int32 sums of an int8 product: they are rescaled, added to, clamped and rounded."""
from libc.stdint cimport uint8_t

from ..elementwise.chain cimport PostOps
from ..gemm.microkernel cimport VECTORS
from ..runtime.kernel cimport Int
from ..simd.simd cimport (
    LANES, from_bits, larger, load_upto, madd, round_even, smaller, splat, store_upto, to_float, vf, vi, zeros,
)
from .requantise cimport (
    Reader, Requantise, Rounder, clamp_steps, first_rounder, load_steps, reader_of, rounder_of, store_steps,
)


cdef struct Rescaling:
    const float* a_scale  # without scales, the result is int32
    const float* b_scales
    Int b_scale_stride
    PostOps post  # just its bias, if the result is int8
    Requantise requantise


cdef enum Ending:
    INTEGERS
    REALS
    REALS_WITH_RESIDUAL
    INT8
    INT8_WITH_RESIDUAL


cdef struct Epilogue:  # a Rescaling, ready for one panel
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


cdef inline void aim_at_reals(Epilogue* epilogue, const Rescaling* r, Int row, Int column) noexcept nogil:
    cdef const PostOps* post = &r.post
    epilogue.ending = INTEGERS if not r.b_scales else REALS_WITH_RESIDUAL if post.residual else REALS
    epilogue.rounder.low, epilogue.rounder.high = splat(<float>post.low), splat(<float>post.high)
    epilogue.out, epilogue.out_stride = <char*>(post.out + row * post.out_stride + column), 4 * post.out_stride
    epilogue.residual = <const char*>(post.residual + row * post.residual_stride + column)
    epilogue.residual_stride = 4 * post.residual_stride


cdef inline void aim_at_int8(Epilogue* epilogue, const Requantise* r, Int row, Int column) noexcept nogil:
    cdef int j
    epilogue.ending, epilogue.rounder = INT8_WITH_RESIDUAL if r.residual else INT8, first_rounder(r)
    epilogue.out, epilogue.out_stride = <char*>r.out + row * r.out_stride + column, r.out_stride
    epilogue.residual = <const char*>r.residual + row * r.residual_stride + column
    epilogue.residual_stride = r.residual_stride
    for j in range(VECTORS):
        epilogue.scale[j] = epilogue.scale[j] / splat(<float>r.rounding.scale)
        epilogue.bias[j] = epilogue.bias[j] / splat(<float>r.rounding.scale)
    if r.residual:
        epilogue.residual_reader, epilogue.sum_rounder = reader_of(&r.residual_coding), rounder_of(&r.sum_rounding)
        epilogue.own_weight = splat(<float>(r.rounding.scale / r.sum_rounding.scale))
        epilogue.residual_weight = splat(<float>(r.residual_scale / r.sum_rounding.scale))


cdef inline void prepare_epilogue(
    Epilogue* epilogue, const Rescaling* r, Int row, Int column, Int columns
) noexcept nogil:
    """For a panel of the result, from `row` down."""
    cdef Int j, at, count
    cdef vf scale = zeros()
    for j in range(VECTORS):
        at, count = column + j * LANES, max(columns - j * LANES, 0)
        if r.b_scales:
            scale = load_upto(r.b_scales + at, count) if r.b_scale_stride else splat(r.b_scales[0])
            scale = scale * splat(r.a_scale[0])
        epilogue.scale[j] = scale * load_upto(r.post.scale + at, count) if r.post.scale else scale
        epilogue.bias[j] = load_upto(r.post.bias + at, count) if r.post.bias else zeros()
    if r.requantise.out:
        aim_at_int8(epilogue, &r.requantise, row, column)
    else:
        aim_at_reals(epilogue, r, row, column)


cdef inline void finish_vector(const Epilogue* epilogue, Ending ending, vi sums, int j, Int count) noexcept nogil:
    cdef Int at = j * LANES * (1 if ending >= INT8 else 4)
    cdef vf other, x = madd(to_float(sums), epilogue.scale[j], epilogue.bias[j])
    if ending == INTEGERS:
        store_upto(<float*>(epilogue.out + at), from_bits(sums), count)
    elif ending == INT8:
        store_steps(epilogue.rounder, <uint8_t*>epilogue.out + at, x, count)
    elif ending == INT8_WITH_RESIDUAL:
        other = load_steps(epilogue.residual_reader, <const uint8_t*>epilogue.residual + at, count)
        other = other * epilogue.residual_weight
        x = madd(round_even(clamp_steps(epilogue.rounder, x)), epilogue.own_weight, other)
        store_steps(epilogue.sum_rounder, <uint8_t*>epilogue.out + at, x, count)
    else:
        if ending == REALS_WITH_RESIDUAL:
            x = x + load_upto(<const float*>(epilogue.residual + at), count)
        store_upto(<float*>(epilogue.out + at), smaller(epilogue.rounder.high, larger(epilogue.rounder.low, x)), count)


cdef inline void move_down(Epilogue* epilogue, Int rows) noexcept nogil:
    epilogue.out = epilogue.out + rows * epilogue.out_stride
    epilogue.residual = epilogue.residual + rows * epilogue.residual_stride
