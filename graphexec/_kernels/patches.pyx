"""Convolution is GEMM with another way to find A's rows: each is the patch of pixels under one window."""
from .simd cimport copy_floats, fill_floats, zeros
from .window cimport Span, inside


cdef inline void gather_line(const Window* w, const float* line, Span x, float* target) noexcept nogil:
    cdef Int tap, channels = w.channels, step = w.x.dilation * w.x.step
    line += x.origin * w.x.step
    if x.end - x.first < w.x.taps:
        fill_floats(target, zeros(), w.x.taps * channels)
    if step == channels:
        copy_floats(target + x.first * channels, line + x.first * step, (x.end - x.first) * channels)
    else:
        for tap in range(x.first, x.end):
            copy_floats(target + tap * channels, line + tap * step, channels)


cdef void gather_patches(
    const Window* window, const float* images, Int first, Int count, float* target, Int stride
) noexcept nogil:
    """Write the patches of `count` output pixels as rows, with zeros for the padding."""
    cdef Window w = window[0]
    cdef Int column = first % w.x.positions, line = first // w.x.positions, run, i, tap_z, tap_y
    cdef Int line_floats = w.x.taps * w.channels
    cdef const float* image
    cdef const float* pixels
    cdef float* part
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
                    for i in range(run):
                        gather_line(&w, pixels, inside(&w.x, column + i), part + i * stride)
                else:
                    for i in range(run):
                        fill_floats(part + i * stride, zeros(), line_floats)
                part += line_floats
        target, count, column, line = target + run * stride, count - run, 0, line + 1
