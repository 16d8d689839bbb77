"""Depthwise convolution and pooling: a window slides over each channel by itself, with vectors across channels."""
from libc.stdint cimport uint64_t

from ..elementwise.chain cimport run_chain_in_place
from ..gemm.partition cimport ROWS_TO_HIDE_FETCHING
from ..gemm.window cimport Span, Window, inside
from ..nn.row_norms cimport has_epilogue
from ..quantised.requantise cimport Reader, reader_of
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, in_register, load, load_upto, store, vf, zeros
from .depthwise_pool_taps cimport (
    PIXELS, Ending, Stretch, ending_of, finish, is_weighted, likely, line_under, load_pixel, nothing, pixel_bytes,
    pixels_in, take_in, weights_of,
)
from .depthwise_sweep cimport sweep_channels

cdef enum:
    ACROSS = 4  # vectors of channels, at once
    LONGEST_WALK = 56  # pixels; the lines of more would leave L1 before the next vector of channels came to them
    WIDEST_GAP = 8  # a dilation that still leaves each phase of a walk a few pixels


cdef inline void sweep_line(
    Gathering gathering, vf* totals, const Window* w, Reader reader, const char* line, const float* weights,
    Int origin, Int count,
) noexcept nogil:
    """Any window. `origin` is the pixel under the first output's first tap."""
    cdef Unrolled i
    cdef Int tap, x, stride = w.x.stride, step = w.x.step * pixel_bytes(gathering)
    cdef uint64_t length = w.x.length
    cdef vf weight = zeros()
    cdef Int first = 0, end = w.x.taps
    if end > w.x.length:  # most taps meet only padding
        first = max(-(origin + (PIXELS - 1) * stride) // w.x.dilation, 0)
        end = min(ceil_div(w.x.length - origin, w.x.dilation), end)
    for tap in range(first, end):
        if is_weighted(gathering):
            weight = load_upto(weights + tap * w.channels, count)
        x = origin + tap * w.x.dilation
        for i in range(PIXELS):
            if likely(<uint64_t>x < length):
                totals[i] = take_in(gathering, totals[i], load_pixel(gathering, reader, line + x * step, count), weight)
            x += stride


cdef inline void depthwise_pixels(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int first, Int channel, Int count
) noexcept nogil:
    """Any window, on PIXELS outputs and one vector of channels."""
    cdef const Window* w = &s.window
    cdef vf totals[PIXELS]
    cdef Unrolled i
    cdef Int z, y, origin = (at.column + first) * w.x.stride - w.x.before
    for i in range(PIXELS):
        totals[i] = nothing(gathering)
    for z in range(at.z.first, at.z.end):
        for y in range(at.y.first, at.y.end):
            sweep_line(
                gathering, totals, w, at.reader, line_under(gathering, s, at, z, y, channel),
                weights_of(s, z, y, channel),
                origin, count,
            )
    cdef Ending ending = ending_of(gathering, s, at.row + first, channel, count)
    for i in range(PIXELS):
        if first + i < at.pixels:
            if gathering == MEAN:
                totals[i] = totals[i] / pixels_in(at, inside(&w.x, at.column + first + i))
            finish(&ending, i, totals[i], count)


cdef void depthwise_any_window(const DepthwisePool* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    cdef Int group, first
    while channel < end:
        for group in range(ceil_div(at.pixels, PIXELS)):
            first = group * PIXELS
            if s.gathering == WEIGHTED:
                depthwise_pixels(WEIGHTED, s, at, first, channel, end - channel)
            elif s.gathering == LARGEST:
                depthwise_pixels(LARGEST, s, at, first, channel, end - channel)
            elif s.gathering == TOTAL:
                depthwise_pixels(TOTAL, s, at, first, channel, end - channel)
            elif s.gathering == MEAN:
                depthwise_pixels(MEAN, s, at, first, channel, end - channel)
            elif s.gathering == WEIGHTED_INT8:
                depthwise_pixels(WEIGHTED_INT8, s, at, first, channel, end - channel)
            else:
                depthwise_pixels(LARGEST_INT8, s, at, first, channel, end - channel)
        channel += LANES


cdef inline Int pool_pixels(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int first, Int end
) noexcept nogil:
    """One output after another, which reads wide pixels as they lie. Returns the first channel that is left over."""
    cdef Window w = s.window  # a copy, which no store can alias
    cdef bint is_plain = not has_epilogue(&s.post), is_mean = s.gathering == MEAN
    cdef vf totals[ACROSS]
    cdef vf size
    cdef const float* top = <float*>line_under(gathering, s, at, at.z.first, at.y.first, 0)
    cdef const float* source
    cdef float* out
    cdef Int pixel, channel, z, y, _, stop = end - (end - first) % (ACROSS * LANES)
    cdef Int planes = at.z.end - at.z.first, lines = at.y.end - at.y.first
    cdef Unrolled i
    cdef Ending ending
    cdef Span x
    for pixel in range(at.pixels if first < stop else 0):
        x = inside(&w.x, at.column + pixel)
        size, out = pixels_in(at, x), s.post.out + (at.row + pixel) * s.post.out_stride
        for channel from first <= channel < stop by ACROSS * LANES:
            for i in range(ACROSS):
                totals[i] = nothing(gathering)
            for z in range(planes):
                for y in range(lines):
                    source = top + z * w.z.dilation * w.z.step + y * w.y.dilation * w.y.step + channel
                    source += (x.origin + x.first * w.x.dilation) * w.x.step
                    for _ in range(x.end - x.first):
                        for i in range(ACROSS):
                            totals[i] = take_in(gathering, totals[i], load(source + i * LANES), zeros())
                        source += w.x.dilation * w.x.step
            for i in range(ACROSS):
                totals[i] = totals[i] / size if is_mean else totals[i]
                if is_plain:
                    store(out + channel + i * LANES, totals[i])
                else:
                    ending = ending_of(gathering, s, at.row, channel + i * LANES, LANES)
                    finish(&ending, pixel, totals[i], LANES)
    return stop


cdef inline void walk(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int channel, int taps, int stride, int held,
    Int count,
) noexcept nogil:
    """Along the line with constant `taps` and `stride`, loading each pixel once for all the outputs that it feeds.

    totals[n] is the output whose window began n strides ago. `held` is 0, or the window's lines as a constant,
    and then the weights stay in registers.
    """
    cdef const Window* w = &s.window
    cdef const char* top = line_under(gathering, s, at, at.z.first, at.y.first, channel)
    cdef const float* weights = weights_of(s, at.z.first, at.y.first, channel)
    cdef Int step = w.x.step * pixel_bytes(gathering), down = w.y.dilation * w.y.step * pixel_bytes(gathering)
    cdef Int x = at.column * w.x.stride - w.x.before, lines = at.y.end - at.y.first, channels = w.channels
    cdef Int length = w.x.length, pixels = at.pixels, output, any_line
    cdef int lag = (taps - 1) // stride
    cdef Ending ending = ending_of(gathering, s, at.row, channel, count)
    cdef Reader reader = at.reader
    cdef vf kernel[3][3]
    cdef vf totals[3]
    cdef vf column[3]
    cdef vf pixel, part, weight = zeros()
    cdef Unrolled line, phase, n
    for line in range(held):
        for n in range(taps):
            if is_weighted(gathering):
                weight = load_upto(weights + (line * taps + n) * channels, count)
            kernel[line][n] = weight
    for n in range(lag + 1):
        totals[n] = nothing(gathering)
    for output in range(-lag, pixels):
        for phase in range(stride):
            if likely(<uint64_t>x < <uint64_t>length):
                for line in range(held):
                    column[line] = in_register(load_pixel(gathering, reader, top + x * step + line * down, count))
                for n in range(ceil_div(taps - phase, stride) if held else 0):
                    # The column is summed apart, which keeps the chain of dependent operations short.
                    part = column[0] * kernel[0][n * stride + phase] if is_weighted(gathering) else column[0]
                    for line in range(1, held):
                        part = take_in(gathering, part, column[line], kernel[line][n * stride + phase])
                    totals[n] = (
                        totals[n] + part if is_weighted(gathering) else take_in(gathering, totals[n], part, part)
                    )
                for any_line in range(0 if held else lines):
                    pixel = in_register(load_pixel(gathering, reader, top + x * step + any_line * down, count))
                    for n in range(ceil_div(taps - phase, stride)):
                        if is_weighted(gathering):
                            weight = load_upto(weights + (any_line * taps + n * stride + phase) * channels, count)
                        totals[n] = take_in(gathering, totals[n], pixel, weight)
            x += 1
        if output >= 0:
            finish(&ending, output, totals[lag], count)
        for n in range(lag):
            totals[lag - n] = totals[lag - n - 1]
        totals[0] = nothing(gathering)


cdef inline Int walk_channels(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int channel, Int end, int taps, int stride,
    Int count,
) noexcept nogil:
    """`count` channels at a time. Returns the first that is left over."""
    while channel + count <= end:
        if taps == 3 and at.y.end - at.y.first == 3:
            walk(gathering, s, at, channel, taps, stride, 3, count)
        elif taps == 3 and at.y.end - at.y.first == 2:
            walk(gathering, s, at, channel, taps, stride, 2, count)
        else:
            walk(gathering, s, at, channel, taps, stride, 0, count)
        channel += count
    return channel


cdef inline Int walk_weighted(
    Gathering gathering, const DepthwisePool* s, const Stretch* at, Int channel, Int end, Int count
) noexcept nogil:
    cdef Int taps = s.window.x.taps, stride = s.window.x.stride
    if at.z.end - at.z.first == 1:
        if taps == 3 and stride == 1:
            return walk_channels(gathering, s, at, channel, end, 3, 1, count)
        if taps == 3 and stride == 2:
            return walk_channels(gathering, s, at, channel, end, 3, 2, count)
        if taps == 5 and stride == 2:
            return walk_channels(gathering, s, at, channel, end, 5, 2, count)
    if taps == 3 and stride == 2:
        return sweep_channels(gathering, s, at, channel, end, 2, count)
    return sweep_channels(gathering, s, at, channel, end, 1, count) if taps >= 3 and stride == 1 else channel


cdef Int walk_part_of_vector(const DepthwisePool* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    return walk_weighted(WEIGHTED, s, at, channel, end, end - channel) if 0 < end - channel < LANES else channel


cdef void depthwise_phases(const DepthwisePool* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    """Pixels a dilation apart make a shorter line, on which the window has no gaps. Its stride is 1."""
    cdef DepthwisePool gapless = s[0]
    cdef Stretch part = at[0]
    cdef Int phase, origin, first, gap = s.window.x.dilation
    gapless.window.x.dilation = 1
    gapless.window.x.step *= gap
    gapless.post.out_stride *= gap
    gapless.post.residual_stride *= gap
    part.column = part.row = 0
    for phase in range(min(gap, at.pixels)):
        origin = at.column + phase - s.window.x.before
        first = (origin % gap + gap) % gap
        gapless.window.x.before = (first - origin) // gap
        gapless.window.x.length = ceil_div(max(s.window.x.length - first, 0), gap)
        gapless.post.out = s.post.out + (at.row + phase) * s.post.out_stride
        if s.post.residual:
            gapless.post.residual = s.post.residual + (at.row + phase) * s.post.residual_stride
        part.image = at.image + first * s.window.x.step * pixel_bytes(WEIGHTED)
        part.pixels = gapless.window.x.positions = ceil_div(at.pixels - phase, gap)
        depthwise_stretch(&gapless, &part, channel, end)


cdef void depthwise_stretch(const DepthwisePool* s, const Stretch* at, Int channel, Int end) noexcept nogil:
    if s.gathering == WEIGHTED and s.window.x.stride == 1 and 1 < s.window.x.dilation <= WIDEST_GAP:
        depthwise_phases(s, at, channel, end)
        return
    if s.window.x.dilation == 1 and s.gathering == WEIGHTED:
        channel = walk_weighted(WEIGHTED, s, at, channel, end, LANES)
        if channel < end:
            channel = walk_part_of_vector(s, at, channel, end)
    elif s.window.x.dilation == 1 and s.gathering == WEIGHTED_INT8:
        channel = walk_weighted(WEIGHTED_INT8, s, at, channel, end, LANES)
    elif s.window.x.dilation == 1 and at.z.end - at.z.first == 1:
        if s.gathering == LARGEST and s.window.x.taps == 3 and s.window.x.stride == 2:
            channel = walk_channels(LARGEST, s, at, channel, end, 3, 2, LANES)
        elif s.gathering == TOTAL and s.window.x.taps == 3 and s.window.x.stride == 1:
            channel = walk_channels(TOTAL, s, at, channel, end, 3, 1, LANES)
        elif s.gathering == LARGEST_INT8 and s.window.x.taps == 3 and s.window.x.stride == 2:
            channel = walk_channels(LARGEST_INT8, s, at, channel, end, 3, 2, LANES)
    if s.gathering == LARGEST:
        channel = pool_pixels(LARGEST, s, at, channel, end)
    elif s.gathering == TOTAL or s.gathering == MEAN:
        channel = pool_pixels(TOTAL, s, at, channel, end)
    depthwise_any_window(s, at, channel, end)


cdef void depthwise_stretches(const DepthwisePool* s, Int start, Int stop, Int channel, Int end) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int line, longest = 2 * PIXELS if w.z.taps > 1 else LONGEST_WALK
    cdef Stretch at
    if s.gathering >= WEIGHTED_INT8:
        at.reader = reader_of(&s.coding)
    cdef Int stretches = ceil_div(w.x.positions, PIXELS), first, last, whole = end - (end - channel) % LANES
    for line in range(start // stretches, ceil_div(stop, stretches)):
        first, last = max(start - line * stretches, 0), min(stop - line * stretches, stretches)
        at.image = s.images + line // (w.y.positions * w.z.positions) * w.image_step * pixel_bytes(s.gathering)
        at.y, at.z = inside(&w.y, line % w.y.positions), inside(&w.z, line // w.y.positions % w.z.positions)
        at.column, last = first * PIXELS, min(last * PIXELS, w.x.positions)
        while at.column < last:
            at.pixels, at.row = min(last - at.column, longest), line * w.x.positions + at.column
            depthwise_stretch(s, &at, channel, whole)
            if whole < end:  # the last vector overlaps the one before, since whole ones have the fastest loops
                depthwise_stretch(s, &at, max(end - LANES, channel), end)
            run_chain_in_place(&s.post, at.row, at.pixels, channel, end - channel)
            at.column += at.pixels


cdef void depthwise_lines(const DepthwisePool* s, Int first, Int end, Int channel, Int channels) noexcept nogil:
    cdef Int stretches = ceil_div(s.window.x.positions, PIXELS)
    depthwise_stretches(s, first * stretches, end * stretches, channel, channel + channels)


cdef void depthwise_part(const DepthwisePool* s, Int index, Worker* worker) noexcept nogil:
    cdef Int part = index // s.strips, strip = index % s.strips, vectors = s.window.channels // LANES
    cdef Int stretches = s.lines * ceil_div(s.window.x.positions, PIXELS)
    depthwise_stretches(
        s, share(stretches, part, s.parts), share(stretches, part + 1, s.parts),
        share(vectors, strip, s.strips) * LANES,
        share(vectors, strip + 1, s.strips) * LANES if strip + 1 < s.strips else s.window.channels,
    )


cdef void prepare_depthwise_pool(DepthwisePool* s, Launch* launch) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int vectors = ceil_div(w.channels, LANES), stretches = s.lines * ceil_div(w.x.positions, PIXELS)
    cdef Int tasks = task_count(
        launch, stretches * vectors, min(w.x.positions, <Int>PIXELS) * (4 + w.x.taps * w.y.taps * w.z.taps // 2)
    )
    if tasks:
        if s.lines * w.x.positions < launch.threads * ROWS_TO_HIDE_FETCHING and vectors >= tasks:
            s.parts = 1  # the product before this was split by columns too
        else:
            s.parts = min(tasks, stretches)
        s.strips = min(tasks // s.parts, max(w.channels // LANES, 1))
        launch.task, launch.tasks, launch.flushes = <Task>depthwise_part, s.parts * s.strips, is_weighted(s.gathering)


KERNELS = {"DepthwisePool": <size_t>prepare_depthwise_pool}
