"""The gradients that no forward kernel gives: of a convolution's weights, and of max pooling's input."""
from .kernel cimport Int, Launch, Task, Worker, ceil_div, offset_of, share, task_count
from .simd cimport (
    LANES, choose, fill_floats, in_register, is_at_most, is_equal, larger, load_upto, madd, splat, store_upto, vf, zeros
)
from .window cimport Span, Window, inside

cdef enum:
    ROWS = 6 + LANES / 16 * 3  # of a tile: 9, which divides the depth of any 3 by 3 window, if the registers allow
    PIXEL_BLOCK = 128  # a tile's columns of the gradient then take a third of L1


cdef struct WeightGradient:
    # It is patches.T @ gradient. That sums along the axis on which neither is contiguous, so the GEMM tile would need
    # both copied; this one reads them where they lie. The sum is long, so it is cut into segments.
    Window window  # without padding
    const float* x
    const float* gradient  # (pixels, groups * filters)
    Int pixels
    Int groups
    Int filters  # of a group
    Int depthwise  # then there is one group, of one channel, and each filter reads the channel of its own number
    Int segments
    float* out  # (segments, taps * channels, groups * filters)
    Int parts  # derived


cdef inline Int taps_of(const Window* w) noexcept nogil:
    return w.z.taps * w.y.taps * w.x.taps


cdef inline void add_tile(
    const float** corners, Int pixels, const Int* offsets, Int rows, const float* gradient, float* out, Int stride,
    int vectors, Int count, bint depthwise,
) noexcept nogil:
    """Each row of the tile is the element at one offset from every window's corner."""
    cdef vf sums[ROWS][2]
    cdef vf columns[2]
    cdef vf x
    cdef const float* source
    cdef Int pixel
    cdef int i, j
    for i in range(ROWS):
        for j in range(vectors):
            sums[i][j] = zeros()
    for pixel in range(pixels):
        for j in range(vectors):
            columns[j] = load_upto(gradient + pixel * stride + j * LANES, count)
        for i in range(ROWS):
            source = corners[pixel] + offsets[i]
            x = load_upto(source, count) if depthwise else in_register(splat(source[0]))
            for j in range(vectors):
                sums[i][j] = madd(x, columns[j], sums[i][j])
    for i in range(ROWS):
        for j in range(vectors if i < rows else 0):
            store_upto(out + i * stride + j * LANES, load_upto(out + i * stride + j * LANES, count) + sums[i][j], count)


cdef void add_block(
    const WeightGradient* g, const float** corners, Int pixels, const Int* offsets, Int rows, const float* gradient,
    float* out,
) noexcept nogil:
    cdef Int row, i, height, column = 0, stride = g.groups * g.filters, count
    cdef Int shifted[ROWS]
    cdef float* corner
    while column < g.filters:
        count = g.filters - column
        count = 2 * LANES if count >= 2 * LANES and not g.depthwise else min(count, <Int>LANES)
        for row from 0 <= row < rows by ROWS:
            height, corner = min(rows - row, <Int>ROWS), out + row * stride + column
            for i in range(ROWS):
                shifted[i] = offsets[row + min(i, height - 1)] + (column if g.depthwise else 0)
            if g.depthwise:
                add_tile(corners, pixels, shifted, height, gradient + column, corner, stride, 1, count, True)
            elif count > LANES:
                add_tile(corners, pixels, shifted, height, gradient + column, corner, stride, 2, LANES, False)
            else:
                add_tile(corners, pixels, shifted, height, gradient + column, corner, stride, 1, count, False)
        column += count


cdef void list_corners(const Window* w, const float* x, Int first, Int count, const float** corners) noexcept nogil:
    cdef Int[4] shape = [0, w.z.positions, w.y.positions, w.x.positions]
    cdef Int[4] steps = [w.image_step, w.z.stride * w.z.step, w.y.stride * w.y.step, w.x.stride * w.x.step]
    cdef Int i, run, done = 0
    cdef const float* line
    while done < count:
        line = x + offset_of(first + done, 4, shape, steps)
        run = min(count - done, w.x.positions - (first + done) % w.x.positions)
        for i in range(run):
            corners[done + i] = line + i * steps[3]
        done += run


cdef void weight_gradient_part(const WeightGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef const Window* w = &g.window
    cdef Int part = index % g.parts, group = index // g.parts % g.groups, segment = index // (g.parts * g.groups)
    cdef Int depth = taps_of(w) * w.channels, stride = g.groups * g.filters, tiles = ceil_div(depth, ROWS)
    cdef Int first = share(tiles, part, g.parts) * ROWS
    cdef Int rows = min(share(tiles, part + 1, g.parts) * ROWS, depth) - first
    cdef Int row, pixel, count, end = share(g.pixels, segment + 1, g.segments)
    cdef Int[4] shape = [w.z.taps, w.y.taps, w.x.taps, w.channels]
    cdef Int[4] steps = [w.z.dilation * w.z.step, w.y.dilation * w.y.step, w.x.dilation * w.x.step, 1]
    cdef float* out = g.out + (segment * depth + first) * stride + group * g.filters
    cdef Int* offsets = <Int*>worker.scratch
    cdef const float* corners[PIXEL_BLOCK]
    for row in range(rows):
        offsets[row] = offset_of(first + row, 4, shape, steps)
        fill_floats(out + row * stride, zeros(), g.filters)
    for pixel from share(g.pixels, segment, g.segments) <= pixel < end by PIXEL_BLOCK:
        count = min(end - pixel, <Int>PIXEL_BLOCK)
        list_corners(w, g.x + group * w.channels, pixel, count, corners)
        add_block(g, corners, count, offsets, rows, g.gradient + pixel * stride + group * g.filters, out)


cdef void prepare_weight_gradient(WeightGradient* g, Launch* launch) noexcept nogil:
    cdef Int depth = taps_of(&g.window) * g.window.channels, wholes = g.segments * g.groups
    cdef Int cycles = 1 + g.pixels // g.segments * ceil_div(g.filters, LANES) * ROWS // 2
    g.parts = ceil_div(task_count(launch, wholes * ceil_div(depth, ROWS), cycles), wholes)
    launch.task, launch.tasks, launch.flushes = <Task>weight_gradient_part, wholes * g.parts, True
    launch.scratch = depth * sizeof(Int)


cdef struct MaxGradient:
    Window window  # over contiguous images, which `out` is like
    Int images
    const float* x
    const float* gradient
    float* out
    Int* indices  # if given, it takes the place of the two above, and receives each window's winner
    # Derived:
    Int strips  # of channels
    Int tasks


cdef inline Int list_pixels(const Window* w, Span z, Span y, Span x, Int* offsets) noexcept nogil:
    cdef Int tap_z, tap_y, tap_x, line, count = 0
    for tap_z in range(z.first, z.end):
        for tap_y in range(y.first, y.end):
            line = (z.origin + tap_z * w.z.dilation) * w.z.step + (y.origin + tap_y * w.y.dilation) * w.y.step
            for tap_x in range(x.first, x.end):
                offsets[count] = line + (x.origin + tap_x * w.x.dilation) * w.x.step
                count += 1
    return count


cdef inline vf winning_tap(const float* x, const Int* offsets, Int taps, Int count) noexcept nogil:
    """The first of the largest wins, or the first NaN."""
    cdef vf v, best = load_upto(x + offsets[0], count), winner = zeros()
    cdef Int tap
    for tap in range(1, taps):
        v = load_upto(x + offsets[tap], count)
        winner = choose(is_equal(best, best), choose(is_at_most(v, best), winner, splat(<float>tap)), winner)
        best = choose(is_equal(best, best), larger(best, v), best)
    return winner


cdef inline void pass_to_winners(
    const float* x, const Int* offsets, Int taps, const float* gradient, float* out, Int count
) noexcept nogil:
    cdef Int channel, tap
    cdef vf winner, prize, part
    cdef float* target
    for channel from 0 <= channel < count by LANES:
        winner = winning_tap(x + channel, offsets, taps, count - channel)
        prize = load_upto(gradient + channel, count - channel)
        for tap in range(taps):
            target, part = out + offsets[tap] + channel, choose(is_equal(winner, splat(<float>tap)), prize, zeros())
            store_upto(target, load_upto(target, count - channel) + part, count - channel)


cdef void name_winners(const float* x, Int* offsets, Int taps, Int channels, Int* out, Int count) noexcept nogil:
    cdef Int channel, tap, lane
    cdef Int* numbers = offsets + taps
    cdef float winners[LANES]
    for tap in range(taps):
        numbers[tap] = offsets[tap] // channels
    for channel from 0 <= channel < count by LANES:
        store_upto(winners, winning_tap(x + channel, offsets, taps, count - channel) if taps else zeros(), LANES)
        for lane in range(min(count - channel, <Int>LANES)):
            out[channel + lane] = numbers[<Int>winners[lane]] if taps else 0


cdef inline Int clear(float* out, Int start, Int end, Int step, Int count) noexcept nogil:
    while start < end:
        fill_floats(out + start, zeros(), count)
        start += step
    return start


cdef void max_gradient_strip(const MaxGradient* g, Int image, Int first, Int end, Int* offsets) noexcept nogil:
    cdef const Window* w = &g.window
    cdef Int start = image * w.image_step + first, count = end - first, pixel, plane, line, taps = 0, cleared = 0
    cdef Int result = image * w.z.positions * w.y.positions * w.x.positions * w.channels + first
    cdef Int tap, step = w.x.stride * w.x.step, last_origin = w.x.length - (w.x.taps - 1) * w.x.dilation - 1
    for plane in range(w.z.positions):
        for line in range(w.y.positions):
            for pixel in range(w.x.positions):
                if pixel and w.x.stride <= pixel * w.x.stride - w.x.before <= last_origin:
                    for tap in range(taps):  # neither this window nor the last meets the line's padding
                        offsets[tap] += step
                else:
                    taps = list_pixels(w, inside(&w.z, plane), inside(&w.y, line), inside(&w.x, pixel), offsets)
                if g.indices:
                    name_winners(g.x + start, offsets, taps, w.channels, g.indices + result, count)
                elif taps:  # `out` is cleared only as windows reach it, so that it is in cache when they do
                    cleared = clear(g.out + start, cleared, offsets[taps - 1] + w.channels, w.channels, count)
                    pass_to_winners(g.x + start, offsets, taps, g.gradient + result, g.out + start, count)
                result += w.channels
    if not g.indices:
        clear(g.out + start, cleared, w.image_step, w.channels, count)


cdef void max_gradient_part(const MaxGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, first, end, units = g.images * g.strips, vectors = ceil_div(g.window.channels, LANES)
    for unit in range(share(units, index, g.tasks), share(units, index + 1, g.tasks)):
        first = share(vectors, unit % g.strips, g.strips) * LANES
        end = min(share(vectors, unit % g.strips + 1, g.strips) * LANES, g.window.channels)
        max_gradient_strip(g, unit // g.strips, first, end, <Int*>worker.scratch)


cdef void prepare_max_gradient(MaxGradient* g, Launch* launch) noexcept nogil:
    if g.images and g.window.channels:
        g.strips = min(ceil_div(launch.threads, g.images), ceil_div(g.window.channels, LANES))
        g.tasks = task_count(launch, g.images * g.strips, 8 * g.window.image_step // (LANES * g.strips))
        launch.task, launch.tasks = <Task>max_gradient_part, g.tasks
        launch.scratch = 2 * taps_of(&g.window) * sizeof(Int)


KERNELS = {
    "WeightGradient": <size_t>prepare_weight_gradient,
    "MaxGradient": <size_t>prepare_max_gradient,
}
