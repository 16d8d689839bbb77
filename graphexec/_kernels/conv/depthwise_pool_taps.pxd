"""What the loops of depthwise_pool.pyx share: where a pixel lies, how it joins a total, and what becomes of that."""
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from ..elementwise.chain cimport PostOps
from ..gemm.window cimport Span, Window
from ..quantised.requantise cimport Reader, Rounder, first_rounder, load_steps, store_steps
from ..runtime.kernel cimport Int
from ..simd.simd cimport larger, load_upto, madd, smaller, splat, store_upto, vf
from ..simd.vmath cimport maximum
from .depthwise_pool cimport LARGEST, LARGEST_INT8, WEIGHTED, WEIGHTED_INT8, DepthwisePool, Gathering


cdef extern from * nogil:
    bint likely(bint)  # Cython's own macro. Without it, the compiler jumps away to each pixel and back.

cdef enum:
    PIXELS = 7  # along a line, at once: enough sums to hide latency, and a divisor of the usual map sizes


cdef struct Stretch:  # neighbouring outputs of one line
    const char* image
    Reader reader
    Span z
    Span y
    Int column
    Int pixels
    Int row  # of the first, in the whole result


cdef inline bint is_weighted(Int gathering) noexcept nogil:
    return gathering == WEIGHTED or gathering == WEIGHTED_INT8


cdef inline Int pixel_bytes(Int gathering) noexcept nogil:
    return 1 if gathering >= WEIGHTED_INT8 else 4


cdef inline vf load_pixel(Gathering gathering, Reader reader, const char* pixel, Int count) noexcept nogil:
    if gathering >= WEIGHTED_INT8:
        return load_steps(reader, <const uint8_t*>pixel, count)
    return load_upto(<const float*>pixel, count)


cdef inline vf take_in(Gathering gathering, vf total, vf x, vf weight) noexcept nogil:
    if gathering == LARGEST_INT8:
        return larger(total, x)
    return (
        madd(x, weight, total) if is_weighted(gathering) else maximum(total, x) if gathering == LARGEST else total + x
    )


cdef struct Ending:  # what becomes of the totals of one vector of channels
    vf scale
    vf bias
    vf low
    vf high
    const float* residual
    Int residual_stride
    Rounder rounder
    uint8_t* int8_out
    float* out
    Int stride


cdef inline Ending ending_of(
    Gathering gathering, const DepthwisePool* s, Int row, Int channel, Int count
) noexcept nogil:
    cdef const PostOps* post = &s.post
    cdef Ending e
    e.scale = load_upto(post.scale + channel, count) if post.scale else splat(1)
    e.bias = load_upto(post.bias + channel, count) if post.bias else splat(-0.0)
    e.low, e.high = splat(post.low if post.clamps else -INFINITY), splat(post.high if post.clamps else INFINITY)
    e.residual = post.residual + row * post.residual_stride + channel if post.residual else NULL
    e.residual_stride, e.stride = post.residual_stride, post.out_stride
    e.out, e.int8_out = post.out + row * post.out_stride + channel, NULL
    if gathering >= WEIGHTED_INT8:
        e.rounder = first_rounder(&s.requantise)
        if s.requantise.out:
            e.int8_out, e.stride = s.requantise.out + row * s.requantise.out_stride + channel, s.requantise.out_stride
    return e


cdef inline void finish(const Ending* e, Int pixel, vf total, Int count) noexcept nogil:
    total = madd(total, e.scale, e.bias)
    if e.residual:
        total = total + load_upto(e.residual + pixel * e.residual_stride, count)
    total = smaller(e.high, larger(e.low, total))
    if e.int8_out:
        store_steps(e.rounder, e.int8_out + pixel * e.stride, total, count)
    else:
        store_upto(e.out + pixel * e.stride, total, count)


cdef inline vf nothing(Gathering gathering) noexcept nogil:
    return splat(-INFINITY if gathering == LARGEST or gathering == LARGEST_INT8 else 0)


cdef inline const char* line_under(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int z, Int y, Int channel
) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int offset = (at.z.origin + z * w.z.dilation) * w.z.step + (at.y.origin + y * w.y.dilation) * w.y.step
    return at.image + (offset + channel) * pixel_bytes(gathering)


cdef inline const float* weights_of(const DepthwisePool* s, Int z, Int y, Int channel) noexcept nogil:
    return s.weights + (z * s.window.y.taps + y) * s.window.x.taps * s.window.channels + channel


cdef inline vf pixels_in(const Stretch* at, Span x) noexcept nogil:
    return splat((x.end - x.first) * (at.y.end - at.y.first) * (at.z.end - at.z.first))
