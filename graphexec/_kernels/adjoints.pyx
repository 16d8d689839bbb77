"""The gradients that no forward kernel gives: of a convolution's weights, and of max pooling's input."""
from libc.string cimport memset

from .copy cimport Matrix, copy_matrix
from .kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from .patches cimport gather_patches
from .simd cimport (
    LANES, choose, fill_floats, is_at_most, is_equal, larger, load_upto, madd, splat, store_upto,
    vf, zeros,
)
from .tile cimport FLOATS, PANEL, PLAIN_ROWS, Tile, run_tile
from .window cimport Span, Window, inside

cpdef enum:
    PIXEL_BLOCK = 192  # a panel of this many patches fills half of L1
    SLICE = 128  # the most channels of a task that takes one tap


cdef struct WeightGradient:
    # It is gradient.T @ patches, a product with a small result and a long sum, so the sum is cut into segments.
    Window window
    const float* x
    const float* gradient  # (pixels, groups * filters)
    Int pixels
    Int groups
    Int filters  # of a group
    Int depthwise  # then all channels count as one group, with one filter
    Int segments
    float* out  # (segments, groups, filters, taps * channels)
    # Derived:
    Int slices  # of each tap; 0 if a task takes the whole window
    Int parts


cdef inline Int taps_of(const Window* w) noexcept nogil:
    return w.z.taps * w.y.taps * w.x.taps


cdef inline Int narrow_to_slice(Window* w, Int tap, Int channel) noexcept nogil:
    """Leave one tap, and at most SLICE channels. Returns where they lie in a patch."""
    cdef Int start = tap * w.channels + channel
    w.x.before -= tap % w.x.taps * w.x.dilation
    w.y.before -= tap // w.x.taps % w.y.taps * w.y.dilation
    w.z.before -= tap // (w.x.taps * w.y.taps) * w.z.dilation
    w.x.taps = w.y.taps = w.z.taps = 1
    w.channels = min(w.channels - channel, <Int>SLICE)
    return start


cdef void add_products(Tile* t, const float* a, Int rows, const float* b, Int columns, float* out) noexcept nogil:
    cdef Int column, row
    for column from 0 <= column < columns by PANEL:
        t.b = t.ahead = <const char*>(b + column)
        t.columns = min(columns - column, <Int>PANEL)
        for row from 0 <= row < rows by PLAIN_ROWS:
            t.a = a + row * t.a_stride
            t.residual = t.out = out + row * t.out_stride + column
            run_tile(t, FLOATS, min(rows - row, <Int>PLAIN_ROWS))


cdef void add_channel_products(
    const float* gradient, Int gradient_stride, const float* patches, Int stride, Int pixels, const Window* w, float* out
) noexcept nogil:
    cdef Int channel, tap, pixel, at, count
    cdef vf total
    for channel from 0 <= channel < w.channels by LANES:
        for tap in range(taps_of(w)):
            at, count, total = tap * w.channels + channel, w.channels - channel, zeros()
            for pixel in range(pixels):
                total = madd(
                    load_upto(patches + pixel * stride + at, count),
                    load_upto(gradient + pixel * gradient_stride + channel, count), total,
                )
            store_upto(out + at, load_upto(out + at, count) + total, count)


cdef inline Int patch_stride(Int columns) noexcept nogil:
    return round_up(columns, LANES) | LANES


cdef void weight_gradient_part(const WeightGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef Window w = g.window
    cdef Int part = index % g.parts, group = index // g.parts % g.groups, segment = index // (g.parts * g.groups)
    cdef Int depth = taps_of(&w) * w.channels, channel = part % g.slices * SLICE if g.slices else 0
    cdef Int gradient_stride = w.channels if g.depthwise else g.groups * g.filters
    cdef const float* x = g.x + group * w.channels + channel
    cdef const float* gradient = g.gradient + (channel if g.depthwise else group * g.filters)
    cdef float* out = g.out + index // g.parts * g.filters * depth
    if g.slices:
        out += narrow_to_slice(&w, part // g.slices, channel)
    cdef Int columns = taps_of(&w) * w.channels, stride = patch_stride(columns), row, pixel
    cdef Int end = share(g.pixels, segment + 1, g.segments)
    cdef float* patches = <float*>worker.scratch
    cdef Matrix source, transposed = Matrix(<char*>(patches + PIXEL_BLOCK * stride), 4 * patch_stride(PIXEL_BLOCK), 4)
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.a_stride, t.b_stride, t.out_stride, t.residual_stride = patch_stride(PIXEL_BLOCK), 4 * stride, depth, depth
    for row in range(g.filters):
        fill_floats(out + row * depth, zeros(), columns)
    for pixel from share(g.pixels, segment, g.segments) <= pixel < end by PIXEL_BLOCK:
        t.words = min(end - pixel, <Int>PIXEL_BLOCK)
        gather_patches(&w, x, pixel, t.words, patches, stride)
        if g.depthwise:
            add_channel_products(gradient + pixel * gradient_stride, gradient_stride, patches, stride, t.words, &w, out)
        else:
            source = Matrix(<char*>(gradient + pixel * gradient_stride), 4, 4 * gradient_stride)
            copy_matrix(&transposed, &source, g.filters, t.words, 4)
            add_products(&t, <float*>transposed.data, g.filters, patches, columns, out)


cdef void prepare_weight_gradient(WeightGradient* g, Launch* launch) noexcept nogil:
    cdef Int columns = taps_of(&g.window) * g.window.channels
    g.slices = ceil_div(g.window.channels, SLICE) if g.window.channels >= SLICE else 0
    g.parts = g.slices * taps_of(&g.window) if g.slices else 1
    launch.task, launch.tasks, launch.flushes = <Task>weight_gradient_part, g.segments * g.groups * g.parts, True
    launch.scratch = 4 * (PIXEL_BLOCK * patch_stride(SLICE if g.slices else columns) + g.filters * patch_stride(PIXEL_BLOCK))


cdef struct MaxGradient:
    Window window  # over contiguous images, which `out` is like
    Int images
    const float* x
    const float* gradient
    float* out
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


cdef inline void pass_to_winner(const float* x, const Int* offsets, Int taps, vf gradient, float* out, Int count) noexcept nogil:
    """The first of the largest wins, or the first NaN."""
    cdef vf v, best = load_upto(x + offsets[0], count), winner = zeros()
    cdef Int tap
    for tap in range(1, taps):
        v = load_upto(x + offsets[tap], count)
        winner = choose(is_equal(best, best), choose(is_at_most(v, best), winner, splat(<float>tap)), winner)
        best = choose(is_equal(best, best), larger(best, v), best)
    for tap in range(taps):
        v = choose(is_equal(winner, splat(<float>tap)), gradient, zeros())
        store_upto(out + offsets[tap], load_upto(out + offsets[tap], count) + v, count)


cdef void max_gradient_strip(const MaxGradient* g, Int image, Int first, Int end, Int* offsets) noexcept nogil:
    cdef const Window* w = &g.window
    cdef const float* x = g.x + image * w.image_step
    cdef const float* gradient = g.gradient + image * w.z.positions * w.y.positions * w.x.positions * w.channels
    cdef float* out = g.out + image * w.image_step
    cdef Int pixel, plane, line, channel, taps, count
    for pixel in range(w.image_step // w.channels):
        fill_floats(out + pixel * w.channels + first, zeros(), end - first)
    for plane in range(w.z.positions):
        for line in range(w.y.positions):
            for pixel in range(w.x.positions):
                taps = list_pixels(w, inside(&w.z, plane), inside(&w.y, line), inside(&w.x, pixel), offsets)
                for channel from first <= channel < (end if taps else first) by LANES:
                    count = end - channel
                    pass_to_winner(x + channel, offsets, taps, load_upto(gradient + channel, count), out + channel, count)
                gradient += w.channels


cdef void max_gradient_part(const MaxGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, first, end, units = g.images * g.strips, vectors = ceil_div(g.window.channels, LANES)
    for unit in range(share(units, index, g.tasks), share(units, index + 1, g.tasks)):
        first, end = share(vectors, unit % g.strips, g.strips), share(vectors, unit % g.strips + 1, g.strips)
        max_gradient_strip(g, unit // g.strips, first * LANES, min(end * LANES, g.window.channels), <Int*>worker.scratch)


cdef void prepare_max_gradient(MaxGradient* g, Launch* launch) noexcept nogil:
    if g.images and g.window.channels:
        g.strips = min(ceil_div(launch.threads, g.images), ceil_div(g.window.channels, LANES))
        g.tasks = task_count(launch, g.images * g.strips, 8 * g.window.image_step // (LANES * g.strips))
        launch.task, launch.tasks, launch.scratch = <Task>max_gradient_part, g.tasks, taps_of(&g.window) * sizeof(Int)


KERNELS = {"WeightGradient": <size_t>prepare_weight_gradient, "MaxGradient": <size_t>prepare_max_gradient}
