"""Finds the pixel that wins each window of a max pooling, and names it or passes it the gradient."""
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from ..elementwise.copy cimport Matrix, copy_matrix
from ..gemm.window cimport Span, Window, inside
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport (
    LANES, any_lane, choose, fill_floats, from_bits, is_equal, is_less, is_unequal, larger, load, load_upto, splat,
    splat_int, store, store_upto, vf, zeros,
)


cdef struct MaxGradient:
    Window window  # over contiguous images, which `out` is like; its steps are not read
    Int images
    Int planes  # if not 0, each image is so many planes, which are transposed a slab of `window.channels` at a time
    const float* x
    const float* gradient
    float* out
    Int* indices  # if given, it takes the place of the two above, and receives each window's winner
    # Derived:
    Int bands  # of an image's lines. Each task adds only to its own, from all the windows that reach them.
    Int first_alike  # of a line's windows, those up to `end_alike` meet none of its padding
    Int end_alike
    Int slab_floats  # of scratch
    Int units  # bands or slabs
    Int tasks


cdef struct Contest:  # among the pixels of one window
    Int taps
    int32_t* pixels  # the number of each in its image
    int32_t* winners  # for each channel


cdef inline Int line_of(const Window* w, Span z, Span y, Int tap_z, Int tap_y) noexcept nogil:
    return (z.origin + tap_z * w.z.dilation) * w.y.length + y.origin + tap_y * w.y.dilation


cdef inline Int list_pixels(const Window* w, Span z, Span y, Span x, int32_t* pixels) noexcept nogil:
    cdef Int tap_z, tap_y, tap_x, count = 0
    for tap_z in range(z.first, z.end):
        for tap_y in range(y.first, y.end):
            for tap_x in range(x.first, x.end):
                pixels[count] = line_of(w, z, y, tap_z, tap_y) * w.x.length + x.origin + tap_x * w.x.dilation
                count += 1
    return count


cdef inline vf label(Contest contest, Int tap, bint by_tap) noexcept nogil:
    return splat(<float>tap) if by_tap else from_bits(splat_int(contest.pixels[tap]))


cdef inline vf winner_of(const float* x, Contest contest, Int channels, Int count, bint by_tap) noexcept nogil:
    """Its tap, or the bits of its pixel's number. The first of the largest wins, or the first NaN."""
    cdef vf v, best = load_upto(x + contest.pixels[0] * channels, count)
    cdef vf total = best, winner = label(contest, 0, by_tap)
    cdef Int tap
    for tap in range(1, contest.taps):
        v = load_upto(x + contest.pixels[tap] * channels, count)
        winner = choose(is_less(best, v), label(contest, tap, by_tap), winner)
        best, total = larger(v, best), total + v
    if any_lane(is_unequal(total, total)):
        for tap in range(contest.taps - 1, -1, -1):
            v = load_upto(x + contest.pixels[tap] * channels, count)
            winner = choose(is_unequal(v, v), label(contest, tap, by_tap), winner)
    return winner


cdef inline void hold_contests(const float* x, Contest contest, Int channels, Int count, bint by_tap) noexcept nogil:
    cdef Int at = 0
    while count - at > LANES:
        store(<float*>contest.winners + at, winner_of(x + at, contest, channels, LANES, by_tap))
        at += LANES
    store(<float*>contest.winners + at, winner_of(x + at, contest, channels, count - at, by_tap))


cdef inline void find_winners(const float* x, Contest contest, Int channels, Int count, bint by_tap) noexcept nogil:
    """The usual numbers of taps are constants, and their pixels a copy that can stay in registers."""
    cdef int32_t few[9]
    if contest.taps == 4:
        memcpy(few, contest.pixels, 4 * sizeof(int32_t))
        hold_contests(x, Contest(4, &few[0], contest.winners), channels, count, by_tap)
    elif contest.taps == 9:
        memcpy(few, contest.pixels, 9 * sizeof(int32_t))
        hold_contests(x, Contest(9, &few[0], contest.winners), channels, count, by_tap)
    else:
        hold_contests(x, contest, channels, count, by_tap)


cdef inline void pass_vector(
    float* out, const float* gradient, const float* winners, Int tap, Int count
) noexcept nogil:
    cdef vf prize = choose(is_equal(load(winners), splat(<float>tap)), load_upto(gradient, count), zeros())
    store_upto(out, load_upto(out, count) + prize, count)


cdef inline void pass_to_winners(
    float* out, const float* gradient, const float* winners, Int tap, Int count
) noexcept nogil:
    cdef Int at = 0
    while count - at > LANES:
        pass_vector(out + at, gradient + at, winners + at, tap, LANES)
        at += LANES
    pass_vector(out + at, gradient + at, winners + at, tap, count - at)


cdef inline void judge(
    const MaxGradient* g, Contest contest, Int channels, Int start, Int shift, Int windows, Int result, Int low,
    Int high,
) noexcept nogil:
    """Neighbouring windows, the first `shift` pixels on from the contest's. Only elements `low` to `high` are added to.

    A lane is a channel of any pixel from the first window's to the last's, so few channels still fill a vector.
    """
    cdef Int _, tap, channel, target, stride = g.window.x.stride, count = ((windows - 1) * stride + 1) * channels
    cdef const float* x = g.x + start + shift * channels
    if count == windows * channels >= LANES and not g.indices:  # the gradient lies as the lanes do
        find_winners(x, contest, channels, count, True)
        for tap in range(contest.taps):
            target = (contest.pixels[tap] + shift) * channels
            if low <= target < high:
                pass_to_winners(g.out + start + target, g.gradient + result, <float*>contest.winners, tap, count)
        return
    find_winners(x, contest, channels, count, False)
    for _ in range(windows):
        for channel in range(channels):
            target = (contest.winners[channel] + shift) * channels + channel
            if g.indices:
                g.indices[result + channel] = contest.winners[channel] + shift
            elif <uint64_t>(target - low) < <uint64_t>(high - low):
                g.out[start + target] += g.gradient[result + channel]
        contest.winners, shift, result = contest.winners + stride * channels, shift + stride, result + channels


cdef inline void judge_line(
    const MaxGradient* g, Contest contest, Int channels, Int start, Span z, Span y, Int result, Int low, Int high
) noexcept nogil:
    cdef const Window* w = &g.window
    cdef Int window = 0, run, together, done, at
    while window < w.x.positions:
        run = max(g.end_alike - window, 1) if window == g.first_alike else 1
        contest.taps = list_pixels(w, z, y, inside(&w.x, window), contest.pixels)
        together = run if channels < LANES else 1
        if contest.taps:
            for done from 0 <= done < run by together:
                judge(g, contest, channels, start, done * w.x.stride, together, result + done * channels, low, high)
        elif g.indices:
            for at in range(run * channels):
                g.indices[result + at] = 0
        window, result = window + run, result + run * channels


cdef inline void judge_band(const MaxGradient* g, Contest contest, Int channels, Int image, Int band) noexcept nogil:
    cdef const Window* w = &g.window
    cdef Int lines = w.z.length * w.y.length, width = w.x.length * channels, start = image * lines * width
    cdef Int first = share(lines, band, g.bands), end = share(lines, band + 1, g.bands), cleared = first, reached
    cdef Int plane, line, result
    cdef Span z, y
    for plane in range(w.z.positions):
        for line in range(w.y.positions):
            z, y = inside(&w.z, plane), inside(&w.y, line)
            if g.indices:
                if line % g.bands != band:
                    continue
            else:
                reached = min(line_of(w, z, y, z.end - 1, y.end - 1) + 1, end)
                if z.first == z.end or y.first == y.end or max(line_of(w, z, y, z.first, y.first), first) >= reached:
                    continue
                if cleared < reached:  # only as windows reach it, so that it is in cache when they do
                    fill_floats(g.out + start + cleared * width, zeros(), (reached - cleared) * width)
                    cleared = reached
            result = ((image * w.z.positions + plane) * w.y.positions + line) * w.x.positions * channels
            judge_line(g, contest, channels, start, z, y, result, first * width, end * width)
    if not g.indices:
        fill_floats(g.out + start + cleared * width, zeros(), (end - cleared) * width)


cdef inline Int most_winners(const Window* w) noexcept nogil:
    return max(w.channels, min(w.channels, <Int>LANES) * w.x.length) + LANES


cdef inline Int pixel_count(const Window* w) noexcept nogil:
    return w.z.length * w.y.length * w.x.length


cdef inline Int window_count(const Window* w) noexcept nogil:
    return w.z.positions * w.y.positions * w.x.positions


cdef inline void transpose_into(const float* target, const float* source, Int rows, Int columns) noexcept nogil:
    cdef Matrix to = Matrix(<char*>target, 4 * columns, 4), origin = Matrix(<char*>source, 4, 4 * rows)
    copy_matrix(&to, &origin, rows, columns, 4)


cdef inline void judge_slab(const MaxGradient* g, Contest contest, Int unit, float* room) noexcept nogil:
    cdef MaxGradient slab = g[0]
    cdef Int most = g.window.channels, slabs = ceil_div(g.planes, most), first = unit % slabs * most
    cdef Int plane = unit // slabs * g.planes + first, channels = min(g.planes - first, most)
    cdef Int pixels = pixel_count(&g.window), windows = window_count(&g.window)
    slab.x, slab.out, slab.gradient = room, room + pixels * most, room + 2 * pixels * most
    transpose_into(slab.x, g.x + plane * pixels, pixels, channels)
    transpose_into(slab.gradient, g.gradient + plane * windows, windows, channels)
    judge_band(&slab, contest, channels, 0, 0)
    transpose_into(g.out + plane * pixels, slab.out, channels, pixels)


cdef void max_gradient_part(const MaxGradient* shared, Int index, Worker* worker) noexcept nogil:
    cdef MaxGradient g = shared[0]  # a copy, which no store can alias
    cdef int32_t* winners = <int32_t*>worker.scratch + g.slab_floats
    cdef Contest contest = Contest(0, winners + most_winners(&g.window), winners)
    cdef Int unit
    for unit in range(share(g.units, index, g.tasks), share(g.units, index + 1, g.tasks)):
        if g.planes:
            judge_slab(&g, contest, unit, <float*>worker.scratch)
        elif g.window.channels == 1:
            judge_band(&g, contest, 1, unit // g.bands, unit % g.bands)
        else:
            judge_band(&g, contest, g.window.channels, unit // g.bands, unit % g.bands)


cdef void prepare_max_gradient(MaxGradient* g, Launch* launch) noexcept nogil:
    cdef const Window* w = &g.window
    cdef Int taps = w.z.taps * w.y.taps * w.x.taps, results = window_count(w) * w.channels
    cdef Int room = w.x.before + w.x.length - (w.x.taps - 1) * w.x.dilation
    g.first_alike = ceil_div(max(w.x.before, 0), w.x.stride)
    g.end_alike = min(ceil_div(room, w.x.stride), w.x.positions)
    if g.images and w.channels:
        g.bands = 1 if g.planes or g.images % launch.threads == 0 or g.images > 4 * launch.threads else launch.threads
        g.units = g.images * (ceil_div(g.planes, w.channels) if g.planes else g.bands)
        g.slab_floats = 2 * pixel_count(w) * w.channels + results if g.planes else 0
        launch.tasks = g.tasks = task_count(launch, g.units, 1 + results * (3 + taps // 8) // g.bands)
        launch.task, launch.scratch = <Task>max_gradient_part, 4 * (g.slab_floats + most_winners(w) + taps)


KERNELS = {"MaxGradient": <size_t>prepare_max_gradient}
