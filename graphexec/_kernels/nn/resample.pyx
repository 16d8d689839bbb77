"""Picks or blends the lines and pixels of (images, lines, pixels, channels) by tables. The floor is writing the result.

Each input line is resampled across once, and kept while the output lines that blend it are made. Lines of
wide pixels would not stay in L1, so those are blended along both axes at once. Where there are fewer output lines
than input lines, each is blended down first, and only then across.
"""
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memcpy

from ..conv.indirection cimport permute
from ..elementwise.chain cimport Chain, run_chain
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.scalars cimport load_narrow
from ..simd.simd cimport (
    LANES, as_bits, choose, copy_bytes, is_less, is_unequal, load, load_bytes_upto, load_upto, madd, prefetch,
    prefetch_near, splat, splat_int, store_upto, subtract32, to_float, vf, vi, zeros,
)


cdef struct Float16:
    uint16_t bits


cdef struct BFloat16:
    uint16_t bits


ctypedef fused Pixel:
    float
    Float16
    BFloat16
    uint8_t

cdef enum:
    WAYS = 4  # vectors at once, which share the reading of a tap
    LINES_AHEAD = 8
    FEW_TAPS = 4
    WIDE = 64  # channels
    AT_ONCE_WITH_CHAIN = 1 << 14  # elements, which are then still in L2
    MOST_TAPS_AT_ONCE = 16  # of both axes together
    LONGEST_BY_LANES = 1 << 13  # pixels of a line; a longer one's lists would not stay in the cache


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
    Int itemsize  # of `x`; picking takes any, and going down first takes bytes and 16-bit floats
    Int is_bfloat16
    Int blends
    Int goes_down_first
    const Chain* chain  # any post-ops
    Int columns  # of the chain's rows
    Int is_staged  # lines go to scratch, and from there the chain stores them as another dtype
    # Derived:
    Int by_lanes  # whether a vector spans several pixels, which are then found by permuting
    Int staged_at  # bytes into scratch
    Int tasks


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


cdef inline void pick_each(const Table* t, Picks part, const char* line, char* out, Int size) noexcept nogil:
    cdef const Int* positions = t.positions
    cdef Int pixel
    for pixel in range(part.first, part.end):
        if size == 1 or size == 2 or size == 4:
            memcpy(out + pixel * size, line + positions[pixel] * size, size)
        else:
            copy_bytes(out + pixel * size, line + positions[pixel] * size, size)


cdef inline void pick_pixels(const Table* t, Picks run, const char* line, char* out, Int size) noexcept nogil:
    pick_each(t, Picks(0, run.first), line, out, size)
    copy_bytes(out + run.first * size, line + t.positions[run.first] * size, (run.end - run.first) * size)
    pick_each(t, Picks(run.end, t.outputs), line, out, size)


cdef void pick_line(const Table* t, Picks run, const char* line, char* out, Int size) noexcept nogil:
    """`size` is a pixel's bytes."""
    if size == 1:
        pick_pixels(t, run, line, out, 1)
    elif size == 2:
        pick_pixels(t, run, line, out, 2)
    elif size == 4:
        pick_pixels(t, run, line, out, 4)
    else:
        pick_pixels(t, run, line, out, size)


cdef void pick_lines(const Resample* r, Int first, Int end) noexcept nogil:
    cdef Int size = r.channels * r.itemsize, count = r.across.outputs * size
    cdef Int line, source, previous = -1, image = first // r.down.outputs, y = first % r.down.outputs
    cdef Picks run = middle_run(&r.across) if r.across.taps else Picks(0, 0)
    cdef char* out
    for line in range(first, end):
        source, out = image * r.down.length + (r.down.positions[y] if r.down.taps else y), <char*>r.out + line * count
        if not r.across.taps:
            copy_bytes(out, <char*>r.x + source * count, count)
        elif source == previous and size < 4 * LANES:
            copy_bytes(out, out - count, count)
        else:
            pick_line(&r.across, run, <char*>r.x + source * r.across.length * size, out, size)
        previous, y = source, y + 1
        if y == r.down.outputs:
            image, y = image + 1, 0


cdef struct Runs:  # of elements, each of which begins some `unit`s from a base
    const Int* starts
    Int unit
    const float* weights
    Int count
    Int fresh  # how many runs after these to fetch; the hardware cannot follow as many lines as a long filter reads


cdef inline void blend_vectors(const Pixel* base, Runs taps, int vectors, float* out, Int count) noexcept nogil:
    cdef vf totals[WAYS]
    cdef vf x
    cdef const Pixel* run
    cdef Int tap
    cdef Unrolled i
    for i in range(vectors):
        totals[i] = zeros()
    for tap in range(taps.fresh):
        run = base + (taps.starts[taps.count - 1] + 1 + tap) * taps.unit
        for i in range(ceil_div(vectors * LANES * sizeof(Pixel), CACHE_LINE)):
            prefetch(<const char*>run + i * CACHE_LINE)
    for tap in range(taps.count):
        if counts(taps.weights + tap):
            run = base + taps.starts[tap] * taps.unit
            for i in range(vectors):
                if Pixel is float:
                    x = load_upto(run + i * LANES, count)
                elif Pixel is uint8_t:
                    x = to_float(load_bytes_upto(run + i * LANES, count))
                else:
                    x = load_narrow(<const uint16_t*>(run + i * LANES), count, Pixel is BFloat16)
                totals[i] = madd(splat(taps.weights[tap]), x, totals[i])
    for i in range(vectors):
        store_upto(out + i * LANES, totals[i], count)


cdef inline void blend_runs(const Pixel* base, Runs taps, float* out, Int count) noexcept nogil:
    """Their weighted sum."""
    cdef Int step
    while count > 0:
        if count >= WAYS * LANES:
            step = WAYS * LANES
            blend_vectors(base, taps, WAYS, out, step)
        else:
            step = LANES
            blend_vectors(base, taps, 1, out, count)
        base += step
        out += step
        count -= step


cdef inline bint counts(const float* weight) noexcept nogil:
    return (<const unsigned*>weight)[0] << 1 != 0  # as an integer, the test keeps off the vector pipes


cdef struct Lanes:  # one tap of one vector of an output line
    int32_t offsets[LANES]  # of the elements that it reads, from `first`
    float weights[LANES]
    Int first
    Int end


cdef void list_lanes(const Table* t, Int channels, Lanes* lanes) noexcept nogil:
    cdef Int at, tap, lane, element, count = t.outputs * channels
    cdef Int sources[LANES]
    for at from 0 <= at < count by LANES:
        for tap in range(t.taps):
            lanes.first, lanes.end = t.length * channels, 0
            for lane in range(LANES):
                element = min(at + lane, count - 1)
                sources[lane] = t.positions[element // channels * t.taps + tap] * channels + element % channels
                lanes.weights[lane] = t.weights[element // channels * t.taps + tap]
                lanes.first, lanes.end = min(lanes.first, sources[lane]), max(lanes.end, sources[lane] + 1)
            for lane in range(LANES):
                lanes.offsets[lane] = sources[lane] - lanes.first
            lanes += 1


cdef inline vf gather_lanes(const float* line, const Lanes* lanes) noexcept nogil:
    """Each vector of the span is permuted in turn, into the lanes that want an element of it or of a later one."""
    cdef vi offsets = as_bits(load(<const float*>lanes.offsets))
    cdef vf result = zeros(), some
    cdef Int at
    for at from lanes.first <= at < lanes.end by LANES:
        some = permute(load_upto(line + at, lanes.end - at), offsets & splat_int(LANES - 1))
        result = choose(is_less(to_float(offsets), zeros()), result, some)
        offsets = subtract32(offsets, splat_int(LANES))
    return result


cdef inline void blend_lanes(const Lanes* lanes, Int taps, const float* line, float* out, Int count) noexcept nogil:
    cdef Int at, _
    cdef vf total, weights
    for at from 0 <= at < count by LANES:
        total = zeros()
        for _ in range(taps):
            weights = load(lanes.weights)
            total = choose(is_unequal(weights, zeros()), madd(weights, gather_lanes(line, lanes), total), total)
            lanes += 1
        store_upto(out + at, total, count - at)


cdef inline void blend_across(const Table* t, Int taps, const float* line, float* out, Int channels) noexcept nogil:
    cdef Int pixel
    for pixel in range(t.outputs):
        blend_runs(line, Runs(t.positions + pixel * taps, channels, t.weights + pixel * taps, taps, 0), out, channels)
        out += channels


cdef void blend_line(const Resample* r, const Lanes* lanes, const float* line, float* out) noexcept nogil:
    cdef Table t = r.across
    if r.by_lanes:
        blend_lanes(lanes, t.taps, line, out, t.outputs * r.channels)
    elif t.taps == 2:
        blend_across(&t, 2, line, out, r.channels)
    elif t.taps == 4:
        blend_across(&t, 4, line, out, r.channels)
    else:
        blend_across(&t, t.taps, line, out, r.channels)


cdef inline Int lanes_bytes(const Resample* r) noexcept nogil:
    return round_up(r.by_lanes * kept_floats(r) // LANES * r.across.taps * sizeof(Lanes), CACHE_LINE)


cdef inline Int slots_for(Int taps) noexcept nogil:
    """A power of two, so that a mask finds a line's."""
    cdef Int slots = 1
    while slots < taps:
        slots *= 2
    return slots


cdef inline Int kept_floats(const Resample* r) noexcept nogil:
    return round_up(r.across.outputs * r.channels, LANES)


cdef inline Runs lines_for(const Table* t, Int y, Int taps, Int width) noexcept nogil:
    cdef Int fresh = min(ceil_div(t.length, t.outputs), taps) if taps > FEW_TAPS else 0
    return Runs(t.positions + y * taps, width, t.weights + y * taps, taps, fresh)


cdef inline void blend_down(const Resample* r, Int taps, Int first, Int end) noexcept nogil:
    """A table may point anywhere, as a sampling grid's does, so the start of each line is fetched ahead."""
    cdef Table t = r.down
    cdef Int line, tap
    cdef Int width = r.across.length * r.channels
    cdef Int y = first % t.outputs
    cdef const float* image = r.x + first // t.outputs * t.length * width
    cdef float* out = r.out
    for line in range(first, end):
        if y + LINES_AHEAD < t.outputs:
            for tap in range(taps):
                prefetch_near(image + t.positions[(y + LINES_AHEAD) * taps + tap] * width)
        blend_runs(image, lines_for(&t, y, taps, width), out + line * width, width)
        y += 1
        if y == t.outputs:
            image, y = image + t.length * width, 0


cdef void blend_whole_lines(const Resample* r, Int first, Int end) noexcept nogil:
    if r.down.taps == 2:
        blend_down(r, 2, first, end)
    elif r.down.taps == 4:
        blend_down(r, 4, first, end)
    else:
        blend_down(r, r.down.taps, first, end)


cdef void blend_lines(const Resample* r, Int first, Int end, Worker* worker) noexcept nogil:
    """A line's taps are neighbours, so input line n can be kept in slot n % slots."""
    cdef Int taps = r.down.taps, slots = slots_for(taps), channels = r.channels
    cdef Int line, tap, source, width = r.across.length * channels, count = r.across.outputs * channels
    cdef Int image = first // r.down.outputs, y = first % r.down.outputs
    cdef Int stride = kept_floats(r)
    cdef Lanes* lanes = <Lanes*>worker.scratch
    cdef float* kept = <float*>(worker.scratch + lanes_bytes(r))
    cdef Int* starts = <Int*>(kept + slots * stride)
    cdef Int* holds = starts + slots
    cdef const float* weights
    cdef float* out
    for tap in range(slots):
        holds[tap] = -1
    for line in range(first, end):
        out, weights = r.out + line * count, r.down.weights + y * taps
        for tap in range(taps):
            source = image * r.down.length + r.down.positions[y * taps + tap]
            starts[tap] = source & (slots - 1)
            if holds[starts[tap]] != source and counts(weights + tap):
                holds[starts[tap]] = source
                blend_line(r, lanes, r.x + source * width, kept + starts[tap] * stride)
        if taps == 0:
            blend_line(r, lanes, r.x + line * width, out)
        elif taps == 2:
            blend_runs(kept, Runs(starts, stride, weights, 2, 0), out, count)
        else:
            blend_runs(kept, Runs(starts, stride, weights, taps, 0), out, count)
        y += 1
        if y == r.down.outputs:
            image, y = image + 1, 0


cdef void shrink_lines(const Resample* r, const Pixel* x, Int first, Int end, Worker* worker) noexcept nogil:
    cdef Int line
    cdef Int width = r.across.length * r.channels
    cdef float* between = <float*>(worker.scratch + lanes_bytes(r))
    cdef float* out
    cdef Runs lines
    for line in range(first, end):
        lines = lines_for(&r.down, line % r.down.outputs, r.down.taps, width)
        out = r.out + line * r.across.outputs * r.channels
        blend_runs(x + line // r.down.outputs * r.down.length * width, lines, between if r.across.taps else out, width)
        if r.across.taps:
            blend_line(r, <Lanes*>worker.scratch, between, out)


cdef inline void blend_pixels(const Resample* r, Int line, Int down, Int across) noexcept nogil:
    """One output line, with so many taps on each axis."""
    cdef Int starts[MOST_TAPS_AT_ONCE]
    cdef float weights[MOST_TAPS_AT_ONCE]
    cdef Int pixel, i, j, channels = r.channels, y = line % r.down.outputs
    cdef const float* image = r.x + line // r.down.outputs * r.down.length * r.across.length * channels
    cdef float* out = r.out + line * r.across.outputs * channels
    for pixel in range(r.across.outputs):
        for i in range(down):
            for j in range(across):
                starts[i * across + j] = r.down.positions[y * down + i] * r.across.length
                starts[i * across + j] += r.across.positions[pixel * across + j]
                weights[i * across + j] = r.down.weights[y * down + i] * r.across.weights[pixel * across + j]
        blend_runs(image, Runs(&starts[0], channels, &weights[0], down * across, 0), out + pixel * channels, channels)


cdef void blend_wide_lines(const Resample* r, Int first, Int end) noexcept nogil:
    cdef Int line
    for line in range(first, end):
        if r.down.taps == r.across.taps == 2:
            blend_pixels(r, line, 2, 2)
        elif r.down.taps == r.across.taps == 4:
            blend_pixels(r, line, 4, 4)
        else:
            blend_pixels(r, line, r.down.taps, r.across.taps)


cdef void resample_part(const Resample* shared, Int index, Worker* worker) noexcept nogil:
    cdef Resample staged = shared[0]
    cdef const Resample* r = <const Resample*>&staged if shared.is_staged else shared
    cdef Int lines = r.images * r.down.outputs, count = r.across.outputs * r.channels
    cdef Int first = share(lines, index, r.tasks), end = share(lines, index + 1, r.tasks), stop, rows
    if r.by_lanes and worker.holds < 0:
        list_lanes(&r.across, r.channels, <Lanes*>worker.scratch)
        worker.holds = 0
    while first < end:
        stop = min(first + ceil_div(AT_ONCE_WITH_CHAIN, count), end) if r.chain else end
        staged.out = <float*>(worker.scratch + r.staged_at) - first * count
        if not r.blends:
            pick_lines(r, first, stop)
        elif r.itemsize == 1:
            shrink_lines(r, <const uint8_t*>r.x, first, stop, worker)
        elif r.is_bfloat16:
            shrink_lines(r, <const BFloat16*>r.x, first, stop, worker)
        elif r.itemsize == 2:
            shrink_lines(r, <const Float16*>r.x, first, stop, worker)
        elif not r.across.taps:
            blend_whole_lines(r, first, stop)
        elif r.channels >= WIDE and 0 < r.down.taps * r.across.taps <= MOST_TAPS_AT_ONCE:
            blend_wide_lines(r, first, stop)
        elif r.goes_down_first:
            shrink_lines(r, r.x, first, stop, worker)
        else:
            blend_lines(r, first, stop, worker)
        if r.chain:
            rows = count // r.columns
            run_chain(r.chain, r.out + first * count, r.columns, first * rows, (stop - first) * rows, 0, r.columns)
        first = stop


cdef void prepare_resample(Resample* r, Launch* launch) noexcept nogil:
    cdef Int vectors = r.across.outputs * ceil_div(r.channels, LANES)
    r.by_lanes = False
    if vectors:
        r.tasks = task_count(launch, r.images * r.down.outputs, vectors * max(r.down.taps + r.across.taps, 2))
        launch.task, launch.tasks = <Task>resample_part, r.tasks
        if r.blends and 2 * r.channels <= LANES and r.across.outputs <= LONGEST_BY_LANES:
            r.by_lanes = r.across.length <= 8 * r.across.outputs and r.images * r.down.outputs >= 8
        launch.scratch = slots_for(r.down.taps) * (2 * sizeof(Int) + (4 * kept_floats(r) if r.across.taps else 0))
        if r.goes_down_first:
            launch.scratch = 4 * r.across.length * r.channels if r.across.taps else 0
        launch.scratch = r.staged_at = round_up(launch.scratch + lanes_bytes(r), CACHE_LINE)
        if r.is_staged:
            launch.scratch += 4 * (AT_ONCE_WITH_CHAIN + r.across.outputs * r.channels)


KERNELS = {"Resample": <size_t>prepare_resample}
