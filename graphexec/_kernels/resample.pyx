"""Picks or blends the lines and pixels of (images, lines, pixels, channels) by tables. The floor is writing the result.

Each input line is resampled across once, and kept while the output lines that blend it are made.
"""
from .kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from .simd cimport LANES, copy_floats, load_upto, madd, splat, store_upto, vf


cdef struct Table:  # for one axis; with no taps the axis stays as it is
    Int length
    Int outputs
    Int taps
    const Int* positions
    const float* weights


cdef struct Resample:
    const float* x
    float* out
    Int images
    Table down
    Table across
    Int channels
    Int blends
    Int tasks  # derived


cdef struct Picks:  # of a table's outputs
    Int first
    Int end


cdef Picks middle_run(const Table* t) noexcept nogil:
    """The outputs around the middle whose positions are consecutive. In a padded line, that is nearly all."""
    cdef Picks run = Picks(t.outputs // 2, t.outputs // 2 + 1)
    while run.first > 0 and t.positions[run.first - 1] + 1 == t.positions[run.first]:
        run.first -= 1
    while run.end < t.outputs and t.positions[run.end - 1] + 1 == t.positions[run.end]:
        run.end += 1
    return run


cdef inline void pick_each(const Table* t, Picks part, const float* line, float* out, Int channels) noexcept nogil:
    cdef const Int* positions = t.positions
    cdef Int pixel
    for pixel in range(part.first, part.end):
        if channels == 1:
            out[pixel] = line[positions[pixel]]
        else:
            copy_floats(out + pixel * channels, line + positions[pixel] * channels, channels)


cdef void pick_line(const Table* t, Picks run, const float* line, float* out, Int channels) noexcept nogil:
    pick_each(t, Picks(0, run.first), line, out, channels)
    copy_floats(out + run.first * channels, line + t.positions[run.first] * channels, (run.end - run.first) * channels)
    pick_each(t, Picks(run.end, t.outputs), line, out, channels)


cdef void pick_lines(const Resample* r, Int index, Worker* worker) noexcept nogil:
    cdef Int lines = r.images * r.down.outputs, first = share(lines, index, r.tasks)
    cdef Int count = r.across.outputs * r.channels
    cdef Int line, source, previous = -1, image = first // r.down.outputs, y = first % r.down.outputs
    cdef Picks run = middle_run(&r.across) if r.across.taps else Picks(0, 0)
    cdef float* out
    for line in range(first, share(lines, index + 1, r.tasks)):
        source, out = image * r.down.length + (r.down.positions[y] if r.down.taps else y), r.out + line * count
        if not r.across.taps:
            copy_floats(out, r.x + source * count, count)
        elif source == previous and r.channels < LANES:
            copy_floats(out, out - count, count)
        else:
            pick_line(&r.across, run, r.x + source * r.across.length * r.channels, out, r.channels)
        previous, y = source, y + 1
        if y == r.down.outputs:
            image, y = image + 1, 0


cdef inline void blend_runs(
    const float* base, const Int* starts, Int unit, const float* weights, Int taps, float* out, Int count
) noexcept nogil:
    """The weighted sum of `taps` runs of floats, each of which begins some `unit`s from `base`."""
    cdef Int at, tap
    cdef vf total
    for at from 0 <= at < count by LANES:
        total = splat(weights[0]) * load_upto(base + starts[0] * unit + at, count - at)
        for tap in range(1, taps):
            total = madd(splat(weights[tap]), load_upto(base + starts[tap] * unit + at, count - at), total)
        store_upto(out + at, total, count - at)


cdef inline void blend_across(const Table* t, Int taps, const float* line, float* out, Int channels) noexcept nogil:
    cdef const Int* positions = t.positions
    cdef const float* weights = t.weights
    cdef Int pixel, tap
    cdef float total
    for pixel in range(t.outputs):
        if channels == 1:
            total = weights[0] * line[positions[0]]
            for tap in range(1, taps):
                total += weights[tap] * line[positions[tap]]
            out[pixel] = total
        else:
            blend_runs(line, positions, channels, weights, taps, out + pixel * channels, channels)
        positions, weights = positions + taps, weights + taps


cdef void blend_line(const Table* t, const float* line, float* out, Int channels) noexcept nogil:
    if t.taps == 2:
        blend_across(t, 2, line, out, channels)
    elif t.taps == 4:
        blend_across(t, 4, line, out, channels)
    else:
        blend_across(t, t.taps, line, out, channels)


cdef inline Int kept_floats(const Resample* r) noexcept nogil:
    return round_up(r.across.outputs * r.channels, LANES)


cdef void blend_lines(const Resample* r, Int index, Worker* worker) noexcept nogil:
    """A line's taps are neighbours, so input line n can be kept in slot n % taps."""
    cdef Int lines = r.images * r.down.outputs, taps = r.down.taps, channels = r.channels
    cdef Int line, tap, source, image, y, width = r.across.length * channels, count = r.across.outputs * channels
    cdef Int stride = kept_floats(r) if r.across.taps else width
    cdef const float* x = r.x
    cdef float* kept = <float*>worker.scratch
    cdef Int* starts = <Int*>(kept + (taps * stride if r.across.taps else 0))
    cdef Int* holds = starts + taps
    cdef const float* base = <const float*>kept if r.across.taps else x
    cdef float* out
    for tap in range(taps):
        holds[tap] = -1
    for line in range(share(lines, index, r.tasks), share(lines, index + 1, r.tasks)):
        image, y, out = line // r.down.outputs, line % r.down.outputs, r.out + line * count
        if not r.down.taps:
            blend_line(&r.across, x + line * width, out, channels)
            continue
        for tap in range(taps):
            source = image * r.down.length + r.down.positions[y * taps + tap]
            starts[tap] = source % taps if r.across.taps else source
            if r.across.taps and holds[starts[tap]] != source:
                holds[starts[tap]] = source
                blend_line(&r.across, x + source * width, kept + starts[tap] * stride, channels)
        if taps == 2:
            blend_runs(base, starts, stride, r.down.weights + y * 2, 2, out, count)
        else:
            blend_runs(base, starts, stride, r.down.weights + y * taps, taps, out, count)


cdef void prepare_resample(Resample* r, Launch* launch) noexcept nogil:
    cdef Int vectors = r.across.outputs * ceil_div(r.channels, LANES)
    if vectors:
        r.tasks = task_count(launch, r.images * r.down.outputs, vectors * max(r.down.taps + r.across.taps, 2))
        launch.task, launch.tasks = <Task>blend_lines if r.blends else <Task>pick_lines, r.tasks
        launch.scratch = r.down.taps * (2 * sizeof(Int) + (4 * kept_floats(r) if r.across.taps else 0))


KERNELS = {"Resample": <size_t>prepare_resample}
