"""The mean and variance of each group of channels of (images, pixels, channels), in one read of them.

Each stretch of pixels is measured from its own first pixel, so a large mean costs no accuracy. A norm's gradient
also takes the sums of an upstream gradient, and of its products with the deviations.
"""
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, lane_sum, load_upto, madd, splat, store_upto, vf, zeros

cdef enum:
    SWEEP = 16  # pixels read side by side: few enough streams for the prefetcher


cdef struct Stretches:
    const float* x
    Int images
    Int pixels
    Int channels
    Int length  # of a stretch, in pixels
    float* partial  # for each stretch: its channels' means less its first pixel, then their squared deviations
    const float* upstream  # or NULL
    float* upstream_partial  # for each stretch: its sums, then those of its products with x less the first pixel
    Int tasks  # derived


cdef struct Moments:
    Stretches stretches
    Int groups
    Int copies  # of each group's two results
    float* mean
    float* variance
    float* upstream_sums
    float* products


cdef inline void add_to(float* sums, vf x, Int count, bint is_begun) noexcept nogil:
    store_upto(sums, x + load_upto(sums, count) if is_begun else x, count)


cdef inline void measure(Stretches s, bint has_upstream) noexcept nogil:
    """One stretch of several channels."""
    cdef Int first, channel, pixel, count, channels = s.channels
    cdef float* squares = s.partial + channels
    cdef vf origin, total, total_square, deviation, g, upstream, product
    for first from 0 <= first < s.pixels by SWEEP:
        for channel from 0 <= channel < channels by LANES:
            count = channels - channel
            origin = load_upto(s.x + channel, count)
            total = total_square = upstream = product = zeros()
            for pixel in range(first, min(first + SWEEP, s.pixels)):
                deviation = load_upto(s.x + pixel * channels + channel, count) - origin
                total, total_square = total + deviation, madd(deviation, deviation, total_square)
                if has_upstream:
                    g = load_upto(s.upstream + pixel * channels + channel, count)
                    upstream, product = upstream + g, madd(g, deviation, product)
            if has_upstream:
                add_to(s.upstream_partial + channel, upstream, count, first)
                add_to(s.upstream_partial + channels + channel, product, count, first)
            add_to(s.partial + channel, total, count, first)
            add_to(squares + channel, total_square, count, first)
    for channel from 0 <= channel < channels by LANES:
        count = channels - channel
        total = load_upto(s.partial + channel, count)
        deviation = total / splat(<float>s.pixels)
        store_upto(s.partial + channel, deviation, count)
        store_upto(squares + channel, load_upto(squares + channel, count) - total * deviation, count)


cdef inline void measure_plane(Stretches s) noexcept nogil:
    """One stretch of one channel."""
    cdef vf g, origin = splat(s.x[0]), upstream = zeros(), product = zeros()
    cdef Int at
    s.partial[0] = lane_sum(deviations(s.x, s.pixels, s.x[0], False)) / s.pixels
    s.partial[1] = lane_sum(deviations(s.x, s.pixels, s.x[0] + s.partial[0], True))
    if s.upstream:
        for at from 0 <= at < s.pixels by LANES:
            g = load_upto(s.upstream + at, s.pixels - at)
            upstream, product = upstream + g, madd(g, load_upto(s.x + at, s.pixels - at) - origin, product)
        s.upstream_partial[0], s.upstream_partial[1] = lane_sum(upstream), lane_sum(product)


cdef void measure_stretches(const Stretches* s, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, pixel, start, count = ceil_div(s.pixels, s.length)
    cdef Stretches one = s[0]
    for unit in range(share(s.images * count, index, s.tasks), share(s.images * count, index + 1, s.tasks)):
        pixel = unit % count * s.length
        start = (unit // count * s.pixels + pixel) * s.channels
        one.x, one.pixels, one.partial = s.x + start, min(s.pixels - pixel, s.length), s.partial + 2 * unit * s.channels
        if s.upstream:
            one.upstream, one.upstream_partial = s.upstream + start, s.upstream_partial + 2 * unit * s.channels
        if s.channels == 1:
            measure_plane(one)
        elif s.upstream:
            measure(one, True)
        else:
            measure(one, False)


cdef void prepare_stretches(Stretches* s, Launch* launch) noexcept nogil:
    cdef Int lanes = 1 if s.channels == 1 else max(s.channels, <Int>LANES)  # for each pixel
    cdef Int cycles = 40 + 3 * min(s.pixels, s.length) * lanes // LANES
    s.tasks = task_count(launch, s.images * ceil_div(s.pixels, s.length), cycles)
    launch.task, launch.tasks = <Task>measure_stretches, s.tasks


cdef inline void combine_image(
    const Moments* m, Int image, Int channels, Int groups, double* sums, double* squares
) noexcept nogil:
    cdef Int pixels = m.stretches.pixels, size = channels // groups
    cdef Int stretch, channel, group, at, length = m.stretches.length, count = ceil_div(pixels, length)
    cdef const float* x = m.stretches.x + image * pixels * channels
    cdef const float* partial
    cdef double weight, shift, mean, spread, per_pixel = 1.0 / pixels, per_channel = 1.0 / size
    for channel in range(channels):
        sums[channel] = squares[channel] = 0
    for stretch in range(count):
        partial = m.stretches.partial + 2 * (image * count + stretch) * channels
        weight = min(pixels - stretch * length, length)
        for channel in range(channels):
            shift = <double>x[stretch * length * channels + channel] - x[channel] + partial[channel]
            sums[channel] += weight * shift
            squares[channel] += partial[channels + channel] + weight * shift * shift
    for group in range(groups):
        mean = spread = 0
        for channel in range(group * size, (group + 1) * size):
            mean += (x[channel] + sums[channel] * per_pixel) * per_channel
        for channel in range(group * size, (group + 1) * size):
            shift = x[channel] - mean
            spread += squares[channel] + shift * (2 * sums[channel] + pixels * shift)
        spread = (0 if spread < 0 else spread) * (per_pixel * per_channel)
        for at in range((image * groups + group) * m.copies, (image * groups + group + 1) * m.copies):
            m.mean[at], m.variance[at] = <float>mean, <float>spread


cdef inline void combine_upstream(const Moments* m, Int image, double* sums, double* products) noexcept nogil:
    cdef const Stretches* s = &m.stretches
    cdef Int stretch, channel, channels = s.channels, count = ceil_div(s.pixels, s.length)
    cdef const float* mean = m.mean + image * channels
    cdef const float* origin
    cdef const float* partial
    for channel in range(channels):
        sums[channel] = products[channel] = 0
    for stretch in range(count):
        origin = s.x + (image * s.pixels + stretch * s.length) * channels
        partial = s.upstream_partial + 2 * (image * count + stretch) * channels
        for channel in range(channels):
            sums[channel] += partial[channel]
            products[channel] += (<double>origin[channel] - mean[channel]) * partial[channel]
            products[channel] += partial[channels + channel]
    for channel in range(channels):
        m.upstream_sums[image * channels + channel] = <float>sums[channel]
        m.products[image * channels + channel] = <float>products[channel]


cdef void combine_stretches(const Moments* shared, Int index, Worker* worker) noexcept nogil:
    cdef Moments m = shared[0]  # a copy, which no store can alias
    cdef const Stretches* s = &m.stretches
    cdef double* sums = <double*>worker.scratch
    cdef double own[2]
    cdef Int image
    for image in range(share(s.images, index, s.tasks), share(s.images, index + 1, s.tasks)):
        if s.channels == 1:
            combine_image(&m, image, 1, 1, own, own + 1)
        else:
            combine_image(&m, image, s.channels, m.groups, sums, sums + s.channels)
        if s.upstream:
            combine_upstream(&m, image, sums, sums + s.channels)


cdef void prepare_moments(Moments* m, Launch* launch) noexcept nogil:
    cdef Stretches* s = &m.stretches
    if s.pixels:
        s.tasks = task_count(launch, s.images, s.channels * (16 + s.pixels // s.length))
        launch.task, launch.tasks, launch.scratch = <Task>combine_stretches, s.tasks, 2 * s.channels * sizeof(double)


KERNELS = {"Stretches": <size_t>prepare_stretches, "Moments": <size_t>prepare_moments}
