"""Finds the pixel that wins each window of a max pooling, and names it or passes it the gradient."""
from .kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from .simd cimport LANES, choose, fill_floats, is_at_most, is_equal, larger, load_upto, splat, store_upto, vf, zeros
from .window cimport Span, Window, inside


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
        launch.scratch = 2 * g.window.z.taps * g.window.y.taps * g.window.x.taps * sizeof(Int)


KERNELS = {"MaxGradient": <size_t>prepare_max_gradient}
