"""Convolution is GEMM with another way to find A's rows: each is the patch of pixels under one window."""
from libc.string cimport memcpy, memset

from ..runtime.kernel cimport ceil_div
from ..simd.simd cimport copy_bytes, copy_floats, fill_floats, splat
from .window cimport Span, inside

ctypedef fused Pixel:
    float
    uint8_t


cdef inline void copy_run(Pixel* target, const Pixel* source, Int count) noexcept nogil:
    if Pixel is float:
        copy_floats(target, source, count)
    else:
        copy_bytes(<char*>target, <const char*>source, count)


cdef inline void fill_run(Pixel* target, Pixel padding, Int count) noexcept nogil:
    if Pixel is float:
        fill_floats(target, splat(padding), count)
    else:
        memset(target, padding, count)


cdef inline void gather_line(const Window* w, const Pixel* line, Span x, Pixel* target, Pixel padding) noexcept nogil:
    cdef Int tap, channels = w.channels, step = w.x.dilation * w.x.step
    line += x.origin * w.x.step
    if x.end - x.first < w.x.taps:
        fill_run(target, padding, w.x.taps * channels)
    if step == channels:
        copy_run(target + x.first * channels, line + x.first * step, (x.end - x.first) * channels)
    else:
        for tap in range(x.first, x.end):
            copy_run(target + tap * channels, line + tap * step, channels)


cdef inline void copy_roughly(
    Pixel* target, Int stride, const Pixel* source, Int step, Int count, Int size
) noexcept nogil:
    cdef Int i
    for i in range(count):
        memcpy(target + i * stride, source + i * step, size)


cdef inline void gather_lines(
    const Window* w, const Pixel* line, Int column, Int run, Pixel* target, Int stride, Pixel padding
) noexcept nogil:
    """One line of taps for `run` outputs.

    A copy of an odd length is slow. So away from the line's ends, a short piece takes its neighbours along, and
    the next piece, or the room after the row, takes the excess.
    """
    cdef bint is_dense = w.x.dilation == 1 and w.x.step == w.channels
    cdef Int pieces = 1 if is_dense else w.x.taps, length = w.channels * (w.x.taps if is_dense else 1), i, piece
    cdef Int used = length * <Int>sizeof(Pixel), size = 32 if used <= 32 else 64 if used <= 64 else 128
    cdef Int excess = size // <Int>sizeof(Pixel) - length
    cdef Int origin = column * w.x.stride - w.x.before, step = w.x.stride * w.x.step
    cdef const Pixel* source
    if not (0 <= excess <= stride - w.z.taps * w.y.taps * w.x.taps * w.channels and w.x.step >= w.channels > 0):
        size = excess = 0
    # The last origin whose window, and the excess after it, lie within the line.
    cdef Int last = w.x.length - 1 - (w.x.taps - 1) * w.x.dilation - (ceil_div(excess, w.x.step) if excess else 0)
    cdef Int first = min(ceil_div(-origin, w.x.stride), run) if origin < 0 else 0
    cdef Int end = max(min((last - origin + w.x.stride) // w.x.stride, run), first)
    for piece in range(pieces if first < end else 0):
        source = line + (origin + piece * w.x.dilation) * w.x.step + first * step
        if size == 32:
            copy_roughly(target + first * stride + piece * length, stride, source, step, end - first, 32)
        elif size == 64:
            copy_roughly(target + first * stride + piece * length, stride, source, step, end - first, 64)
        elif size == 128:
            copy_roughly(target + first * stride + piece * length, stride, source, step, end - first, 128)
        else:
            for i in range(first, end):
                copy_run(target + i * stride + piece * length, source + (i - first) * step, length)
    for i in range(first):
        gather_line(w, line, inside(&w.x, column + i), target + i * stride, padding)
    for i in range(end, run):
        gather_line(w, line, inside(&w.x, column + i), target + i * stride, padding)


cdef inline void gather(
    Window w, const Pixel* images, Int first, Int count, Pixel* target, Int stride, Pixel padding
) noexcept nogil:
    cdef Int column = first % w.x.positions, line = first // w.x.positions, run, i, tap_z, tap_y
    cdef Int line_length = w.x.taps * w.channels
    cdef const Pixel* image
    cdef const Pixel* pixels
    cdef Pixel* part
    cdef Span z, y
    while count:
        run = min(count, w.x.positions - column)
        y, z = inside(&w.y, line % w.y.positions), inside(&w.z, line // w.y.positions % w.z.positions)
        image, part = images + line // (w.y.positions * w.z.positions) * w.image_step, target
        for tap_z in range(w.z.taps):
            for tap_y in range(w.y.taps):
                if z.first <= tap_z < z.end and y.first <= tap_y < y.end:
                    pixels = image + (z.origin + tap_z * w.z.dilation) * w.z.step
                    pixels += (y.origin + tap_y * w.y.dilation) * w.y.step
                    gather_lines(&w, pixels, column, run, part, stride, padding)
                else:
                    for i in range(run):
                        fill_run(part + i * stride, padding, line_length)
                part += line_length
        target, count, column, line = target + run * stride, count - run, 0, line + 1


cdef void im2col(
    const Window* window, const float* images, Int first, Int count, float* target, Int stride
) noexcept nogil:
    """Write the patches of `count` output pixels as rows, with zeros for the padding."""
    gather[float](window[0], images, first, count, target, stride, 0)


cdef void im2col_int8(
    const Window* window, const uint8_t* images, Int first, Int count, uint8_t* target, Int stride, uint8_t padding
) noexcept nogil:
    gather[uint8_t](window[0], images, first, count, target, stride, padding)
