"""A depthwise convolution's loops for windows with no gaps, which keep a few neighbouring outputs in registers."""
from libc.stdint cimport uint64_t

from ..gemm.microkernel cimport REGISTERS
from ..gemm.window cimport Window
from ..quantised.requantise cimport Reader
from ..runtime.kernel cimport Int, Unrolled
from ..simd.simd cimport accumulate, in_register, load_upto, opaque, vf, zeros
from .depthwise_pool cimport DepthwisePool, Gathering
from .depthwise_pool_taps cimport (
    PIXELS, Ending, Stretch, ending_of, finish, likely, line_under, load_pixel, pixel_bytes, weights_of,
)


cdef struct Sweep:  # some outputs along a line, on one vector of channels
    Reader reader
    Int origin  # the pixel under the first output's first tap
    Int step  # bytes from pixel to pixel
    uint64_t length  # of the line
    Int channels
    Int count  # of those in the vector


cdef inline void sweep_taps(
    Gathering gathering, vf* totals, Sweep along, int pixels, int taps, int stride, bint is_snug, const char* line,
    const float* weights,
) noexcept nogil:
    """Some taps of a window with no gaps. Their weights stay in registers, and each pixel is loaded once.

    If it `is_snug`, only the first pixel and the last can be padding. A test of each would take as long as three taps.
    """
    cdef vf kernel[7]
    cdef vf pixel
    cdef int last = (pixels - 1) * stride + taps - 1
    cdef Unrolled i, tap
    for tap in range(taps):
        kernel[tap] = in_register(load_upto(weights + tap * along.channels, along.count))
    line += along.origin * along.step
    for i in range(last + 1):
        if (is_snug and 0 < i < last) or likely(<uint64_t>(along.origin + i) < along.length):
            pixel = in_register(load_pixel(gathering, along.reader, line, along.count))
            for tap in range(taps):
                if 0 <= i - tap < pixels * stride and (i - tap) % stride == 0:
                    totals[(i - tap) // stride] = accumulate(pixel, kernel[tap], totals[(i - tap) // stride])
        line = <const char*>opaque(line + along.step)


cdef inline void sweep_many_taps(
    Gathering gathering, vf* totals, Sweep along, int pixels, Int taps, const char* line, const float* weights
) noexcept nogil:
    while taps >= 7:
        sweep_taps(gathering, totals, along, pixels, 7, 1, False, line, weights)
        taps, along.origin, weights = taps - 7, along.origin + 7, weights + 7 * along.channels
    if taps >= 5:
        sweep_taps(gathering, totals, along, pixels, 5, 1, False, line, weights)
        taps, along.origin, weights = taps - 5, along.origin + 5, weights + 5 * along.channels
    while taps:
        sweep_taps(gathering, totals, along, pixels, 1, 1, False, line, weights)
        taps, along.origin, weights = taps - 1, along.origin + 1, weights + along.channels


cdef inline void sweep_window(
    Gathering gathering, vf* totals, Sweep along, const DepthwisePool* s, const Stretch* at, int pixels, int stride,
    bint is_snug, Int channel,
) noexcept nogil:
    """With a stride, or if it `is_snug`, the window has three taps to a line."""
    cdef const Window* w = &s.window
    cdef Int z, _, taps = w.x.taps, down = w.y.dilation * w.y.step * pixel_bytes(gathering)
    cdef const char* line
    cdef const float* weights
    for z in range(at.z.first, at.z.end):
        line, weights = line_under(gathering, s, at, z, at.y.first, channel), weights_of(s, z, at.y.first, channel)
        for _ in range(at.y.end - at.y.first):
            if is_snug or stride > 1 or taps == 3:
                sweep_taps(gathering, totals, along, pixels, 3, stride, is_snug, line, weights)
            else:
                sweep_many_taps(gathering, totals, along, pixels, taps, line, weights)
            line, weights = line + down, weights + taps * along.channels


cdef inline void sweep(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int wanted, int pixels, int stride, Int channel,
    Int count,
) noexcept nogil:
    """The outputs from `wanted`. Rather than hang over the end of the line, it begins early."""
    cdef const Window* w = &s.window
    cdef vf totals[2 * PIXELS]
    cdef Unrolled i
    cdef Int first = max(min(wanted, w.x.positions - at.column - pixels), -at.column)
    cdef Int origin = (at.column + first) * stride - w.x.before
    cdef Sweep along
    along.reader = at.reader
    along.origin = origin
    along.step = w.x.step * pixel_bytes(gathering)
    along.length = w.x.length
    along.channels = w.channels
    along.count = count
    for i in range(pixels):
        totals[i] = zeros()
    if w.x.taps == 3 and -1 <= origin <= w.x.length - (pixels - 1) * stride - 2:
        sweep_window(gathering, totals, along, s, at, pixels, stride, True, channel)
    else:
        sweep_window(gathering, totals, along, s, at, pixels, stride, False, channel)
    cdef Ending ending = ending_of(gathering, s, at.row + first, channel, count)
    for i in range(pixels):
        if likely(wanted <= first + i < at.pixels):
            finish(&ending, i, totals[i], count)


cdef inline Int sweep_channels(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int channel, Int end, int stride, Int count
) noexcept nogil:
    """`count` channels at a time. Returns the first that is left over."""
    cdef Int first
    while channel + count <= end:
        first = 0
        while REGISTERS > 16 and stride == 1 and first + PIXELS < at.pixels:
            sweep(gathering, s, at, first, 2 * PIXELS, stride, channel, count)
            first += 2 * PIXELS
        while first < at.pixels:
            sweep(gathering, s, at, first, PIXELS, stride, channel, count)
            first += PIXELS
        channel += count
    return channel
