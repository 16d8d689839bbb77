"""Convolution is GEMM with another way to find A's rows: each is the patch of pixels under one window."""
from libc.string cimport memcpy, memset

from .simd cimport copy_bytes, copy_floats, fill_floats, splat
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


cdef inline void gather_lines(
    const Window* w, const Pixel* line, Int column, Int run, Pixel* target, Int stride, Pixel padding
) noexcept nogil:
    """One line of taps for `run` outputs. Away from the ends it is a single copy for each."""
    cdef Int i, length = w.x.taps * w.channels, origin = column * w.x.stride - w.x.before
    cdef Int origins = max(w.x.length - w.x.taps + 1, 0) if w.x.dilation == 1 and w.x.step == w.channels else 0
    # A masked copy is slow, so a short line of bytes takes its neighbours along where the image has them.
    cdef Int roomy = max(origins - OVERRUN // max(w.channels, 1), 0) if Pixel is uint8_t and length <= OVERRUN else 0
    for i in range(run):
        if <size_t>origin < <size_t>roomy:
            memcpy(target, line + origin * w.x.step, OVERRUN)
        elif <size_t>origin < <size_t>origins:
            copy_run(target, line + origin * w.x.step, length)
        else:
            gather_line(w, line, inside(&w.x, column + i), target, padding)
        target, origin = target + stride, origin + w.x.stride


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


cdef void gather_patches(
    const Window* window, const float* images, Int first, Int count, float* target, Int stride
) noexcept nogil:
    """Write the patches of `count` output pixels as rows, with zeros for the padding."""
    gather[float](window[0], images, first, count, target, stride, 0)


cdef void gather_byte_patches(
    const Window* window, const uint8_t* images, Int first, Int count, uint8_t* target, Int stride, uint8_t padding
) noexcept nogil:
    gather[uint8_t](window[0], images, first, count, target, stride, padding)
