"""Depthwise convolution and pooling: a window slides over each channel by itself, with vectors across channels."""
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t

from .chain cimport PostOps, run_chain_in_place
from .kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from .requantise cimport Coding, Reader, Requantise, Rounder, load_steps, reader_of, rounder_of, store_steps
from .simd cimport LANES, in_register, larger, load_upto, madd, prefetch_near, smaller, splat, store_upto, vf, zeros
from .split cimport ROWS_TO_HIDE_FETCHING
from .vmath cimport maximum
from .window cimport Span, Window, inside

cpdef enum Gathering:
    WEIGHTED
    LARGEST
    TOTAL
    MEAN
    WEIGHTED_BYTES  # bytes are read as steps from their zero point
    LARGEST_BYTES

cdef enum:
    PIXELS = 7  # along a line, at once: enough sums to hide latency, and a divisor of the usual map sizes


cdef struct Sliding:
    Int gathering
    Window window
    const char* images
    Coding coding  # if they are bytes
    const float* weights  # (taps, channels)
    Int lines  # of the output, over all images
    PostOps post
    Requantise bytes  # without a residual; the weights and the bias are in its steps
    # Derived:
    Int parts
    Int strips  # of channels, when there are too few pixels to share out


cdef struct Stretch:  # up to PIXELS outputs of one line
    const char* image
    Reader reader
    Span z
    Span y
    Int column
    Int pixels
    Int row  # of the first, in the whole result


cdef inline bint is_weighted(Int gathering) noexcept nogil:
    return gathering == WEIGHTED or gathering == WEIGHTED_BYTES


cdef inline Int pixel_bytes(Int gathering) noexcept nogil:
    return 1 if gathering >= WEIGHTED_BYTES else 4


cdef inline vf load_pixel(Gathering gathering, Reader reader, const char* pixel, Int count) noexcept nogil:
    if gathering >= WEIGHTED_BYTES:
        return load_steps(reader, <const uint8_t*>pixel, count)
    return load_upto(<const float*>pixel, count)


cdef inline vf take_in(Gathering gathering, vf total, vf x, vf weight) noexcept nogil:
    if gathering == LARGEST_BYTES:
        return larger(total, x)
    return madd(x, weight, total) if is_weighted(gathering) else maximum(total, x) if gathering == LARGEST else total + x


cdef inline void sweep_line(
    Gathering gathering, vf* totals, const Window* w, Reader reader, const char* line, const float* weights,
    Int origin, Int count,
) noexcept nogil:
    """Any window. `origin` is the pixel under the first output's first tap."""
    cdef Unrolled i
    cdef Int tap, x, stride = w.x.stride, step = w.x.step * pixel_bytes(gathering)
    cdef uint64_t length = w.x.length
    cdef vf weight = zeros()
    for tap in range(w.x.taps):
        if is_weighted(gathering):
            weight = load_upto(weights + tap * w.channels, count)
        x = origin + tap * w.x.dilation
        for i in range(PIXELS):
            if <uint64_t>x < length:
                totals[i] = take_in(gathering, totals[i], load_pixel(gathering, reader, line + x * step, count), weight)
            x += stride


cdef inline void sweep_dense_line(
    Gathering gathering, vf* totals, const Window* w, Reader reader, const char* line, const float* weights,
    Int origin, int taps, int stride, bint is_new,
) noexcept nogil:
    """With constant taps and stride, each pixel is loaded once for all the outputs that it feeds."""
    cdef vf kernel[7]
    cdef vf pixel
    cdef Int step = w.x.step * pixel_bytes(gathering), x = origin
    cdef uint64_t length = w.x.length
    cdef Unrolled tap, j
    for tap in range(taps):
        kernel[tap] = load_upto(weights + tap * w.channels, LANES) if is_weighted(gathering) else zeros()
    line += origin * step
    for j in range((PIXELS - 1) * stride + taps):
        if <uint64_t>(x + j) < length:
            if is_new and j < PIXELS * stride:  # the hardware does not follow this order of access
                prefetch_near(line + PIXELS * stride * step)
            pixel = in_register(load_pixel(gathering, reader, line, LANES))
            for tap in range(taps):
                if j >= tap and (j - tap) % stride == 0 and (j - tap) // stride < PIXELS:
                    totals[(j - tap) // stride] = take_in(gathering, totals[(j - tap) // stride], pixel, kernel[tap])
        line += step


cdef inline void finish(Gathering gathering, vf* totals, const Sliding* s, const Stretch* at, Int channel, Int count) noexcept nogil:
    cdef const PostOps* post = &s.post
    cdef float* out = post.out + at.row * post.out_stride + channel
    cdef Unrolled i
    cdef Int pixels = at.pixels, out_stride = post.out_stride
    cdef Span x
    cdef Rounder rounder
    cdef uint8_t* bytes
    if gathering == MEAN:
        for i in range(PIXELS):
            x = inside(&s.window.x, at.column + i)
            totals[i] = totals[i] / splat((x.end - x.first) * (at.y.end - at.y.first) * (at.z.end - at.z.first))
    if post.scale:
        for i in range(PIXELS):
            totals[i] = totals[i] * load_upto(post.scale + channel, count)
    if post.bias:
        for i in range(PIXELS):
            totals[i] = totals[i] + load_upto(post.bias + channel, count)
    if gathering >= WEIGHTED_BYTES and s.bytes.out:
        rounder, out_stride = rounder_of(&s.bytes.rounding), s.bytes.out_stride
        bytes = s.bytes.out + at.row * out_stride + channel
        for i in range(PIXELS):
            if i < pixels:
                store_steps(rounder, bytes + i * out_stride, totals[i], count)
        return
    if post.residual:
        for i in range(PIXELS):
            if i < pixels:
                totals[i] = totals[i] + load_upto(post.residual + (at.row + i) * post.residual_stride + channel, count)
    if post.clamps:
        for i in range(PIXELS):
            totals[i] = smaller(splat(<float>post.high), larger(splat(<float>post.low), totals[i]))
    for i in range(PIXELS):
        if i < pixels:
            store_upto(out + i * out_stride, totals[i], count)


cdef inline void slide(
    Gathering gathering, const Sliding* s, const Stretch* at, Int channel, Int count, int taps, int stride
) noexcept nogil:
    """One vector of channels. `taps` and `stride` are the window's own as constants, or 0."""
    cdef const Window* w = &s.window
    cdef vf totals[PIXELS]
    cdef Unrolled i
    cdef Int tap_z, tap_y, origin = at.column * w.x.stride - w.x.before
    cdef Int offset
    cdef const char* line
    cdef const float* weights = NULL
    for i in range(PIXELS):
        totals[i] = splat(-INFINITY if gathering == LARGEST or gathering == LARGEST_BYTES else 0)
    for tap_z in range(at.z.first, at.z.end):
        for tap_y in range(at.y.first, at.y.end):
            offset = (at.z.origin + tap_z * w.z.dilation) * w.z.step + channel
            offset += (at.y.origin + tap_y * w.y.dilation) * w.y.step
            line = at.image + offset * pixel_bytes(gathering)
            if is_weighted(gathering):
                weights = s.weights + (tap_z * w.y.taps + tap_y) * w.x.taps * w.channels + channel
            if taps:
                sweep_dense_line(gathering, totals, w, at.reader, line, weights, origin, taps, stride, tap_y + stride >= taps)
            else:
                sweep_line(gathering, totals, w, at.reader, line, weights, origin, count)
    finish(gathering, totals, s, at, channel, count)


cdef inline void slide_channels(
    Gathering gathering, const Sliding* s, const Stretch* at, Int channel, Int end, int taps, int stride
) noexcept nogil:
    while taps and channel + LANES <= end:
        slide(gathering, s, at, channel, LANES, taps, stride)
        channel += LANES
    if channel < end:
        slide_any_window(s, at, channel, end)


cdef void slide_any_window(const Sliding* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    while channel < end:
        if s.gathering == WEIGHTED:
            slide(WEIGHTED, s, at, channel, end - channel, 0, 0)
        elif s.gathering == LARGEST:
            slide(LARGEST, s, at, channel, end - channel, 0, 0)
        elif s.gathering == WEIGHTED_BYTES:
            slide(WEIGHTED_BYTES, s, at, channel, end - channel, 0, 0)
        elif s.gathering == LARGEST_BYTES:
            slide(LARGEST_BYTES, s, at, channel, end - channel, 0, 0)
        elif s.gathering == TOTAL:
            slide(TOTAL, s, at, channel, end - channel, 0, 0)
        else:
            slide(MEAN, s, at, channel, end - channel, 0, 0)
        channel += LANES


cdef void slide_stretch(const Sliding* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    cdef Int taps = s.window.x.taps if s.window.x.dilation == 1 else 0, stride = s.window.x.stride
    if s.gathering == WEIGHTED and taps == 3 and stride == 1:
        slide_channels(WEIGHTED, s, at, channel, end, 3, 1)
    elif s.gathering == WEIGHTED and taps == 3 and stride == 2:
        slide_channels(WEIGHTED, s, at, channel, end, 3, 2)
    elif s.gathering == WEIGHTED and taps == 5 and stride == 1:
        slide_channels(WEIGHTED, s, at, channel, end, 5, 1)
    elif s.gathering == WEIGHTED and taps == 7 and stride == 1:
        slide_channels(WEIGHTED, s, at, channel, end, 7, 1)
    elif s.gathering == LARGEST and taps == 3 and stride == 2:
        slide_channels(LARGEST, s, at, channel, end, 3, 2)
    elif s.gathering == WEIGHTED_BYTES and taps == 3 and stride == 1:
        slide_channels(WEIGHTED_BYTES, s, at, channel, end, 3, 1)
    elif s.gathering == WEIGHTED_BYTES and taps == 3 and stride == 2:
        slide_channels(WEIGHTED_BYTES, s, at, channel, end, 3, 2)
    elif s.gathering == WEIGHTED_BYTES and taps == 5 and stride == 1:
        slide_channels(WEIGHTED_BYTES, s, at, channel, end, 5, 1)
    elif s.gathering == LARGEST_BYTES and taps == 3 and stride == 2:
        slide_channels(LARGEST_BYTES, s, at, channel, end, 3, 2)
    else:
        slide_any_window(s, at, channel, end)


cdef void slide_part(const Sliding* s, Int index, Worker* worker) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int part = index // s.strips, strip = index % s.strips, vectors = ceil_div(w.channels, LANES), line, stretch
    cdef Int channel = share(vectors, strip, s.strips) * LANES
    cdef Int end = min(share(vectors, strip + 1, s.strips) * LANES, w.channels)
    cdef Stretch at
    if s.gathering >= WEIGHTED_BYTES:
        at.reader = reader_of(&s.coding)
    cdef Int stretches = ceil_div(w.x.positions, PIXELS), first, last
    cdef Int start = share(s.lines * stretches, part, s.parts), stop = share(s.lines * stretches, part + 1, s.parts)
    for line in range(start // stretches, ceil_div(stop, stretches)):
        first, last = max(start - line * stretches, 0), min(stop - line * stretches, stretches)
        at.image = s.images + line // (w.y.positions * w.z.positions) * w.image_step * pixel_bytes(s.gathering)
        at.y, at.z = inside(&w.y, line % w.y.positions), inside(&w.z, line // w.y.positions % w.z.positions)
        for stretch in range(first, last):
            at.column = stretch * PIXELS
            at.pixels, at.row = min(w.x.positions - at.column, <Int>PIXELS), line * w.x.positions + at.column
            slide_stretch(s, &at, channel, end)
        first, last = first * PIXELS, min(last * PIXELS, w.x.positions)
        run_chain_in_place(&s.post, line * w.x.positions + first, last - first, channel, end - channel)


cdef void prepare_sliding(Sliding* s, Launch* launch) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int vectors = ceil_div(w.channels, LANES), stretches = s.lines * ceil_div(w.x.positions, PIXELS)
    cdef Int tasks = task_count(launch, stretches * vectors, min(w.x.positions, <Int>PIXELS) * (4 + w.x.taps * w.y.taps * w.z.taps // 2))
    if tasks:
        if s.lines * w.x.positions < launch.threads * ROWS_TO_HIDE_FETCHING and vectors >= tasks:
            s.parts = 1  # the product before this was split by columns too
        else:
            s.parts = min(tasks, stretches)
        s.strips = min(tasks // s.parts, vectors)
        launch.task, launch.tasks, launch.flushes = <Task>slide_part, s.parts * s.strips, is_weighted(s.gathering)


KERNELS = {"Sliding": <size_t>prepare_sliding}
