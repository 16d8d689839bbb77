"""The mean and variance of each group of channels of (images, pixels, channels), in one read of them.

Each stretch of pixels is measured from its own first pixel, so a large mean costs no accuracy.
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
    Int tasks  # derived


cdef struct Moments:
    Stretches stretches
    Int groups
    Int copies  # of each group's two results
    float* mean
    float* variance


cdef void measure(const float* x, Int pixels, Int channels, float* sums, float* squares) noexcept nogil:
    cdef Int first, channel, pixel, count
    cdef vf origin, total, total_square, deviation
    if channels == 1:
        sums[0] = lane_sum(deviations(x, pixels, x[0], False)) / pixels
        squares[0] = lane_sum(deviations(x, pixels, x[0] + sums[0], True))
        return
    for first from 0 <= first < pixels by SWEEP:
        for channel from 0 <= channel < channels by LANES:
            count = channels - channel
            origin, total, total_square = load_upto(x + channel, count), zeros(), zeros()
            for pixel in range(first, min(first + SWEEP, pixels)):
                deviation = load_upto(x + pixel * channels + channel, count) - origin
                total, total_square = total + deviation, madd(deviation, deviation, total_square)
            if first:
                total = total + load_upto(sums + channel, count)
                total_square = total_square + load_upto(squares + channel, count)
            if first + SWEEP >= pixels:
                deviation = total / splat(<float>pixels)
                total, total_square = deviation, total_square - total * deviation
            store_upto(sums + channel, total, count)
            store_upto(squares + channel, total_square, count)


cdef void measure_stretches(const Stretches* s, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, pixel, count = ceil_div(s.pixels, s.length)
    cdef float* partial
    for unit in range(share(s.images * count, index, s.tasks), share(s.images * count, index + 1, s.tasks)):
        pixel, partial = unit % count * s.length, s.partial + 2 * unit * s.channels
        measure(
            s.x + (unit // count * s.pixels + pixel) * s.channels, min(s.pixels - pixel, s.length), s.channels,
            partial, partial + s.channels,
        )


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


cdef void prepare_moments(Moments* m, Launch* launch) noexcept nogil:
    cdef Stretches* s = &m.stretches
    if s.pixels:
        s.tasks = task_count(launch, s.images, s.channels * (16 + s.pixels // s.length))
        launch.task, launch.tasks, launch.scratch = <Task>combine_stretches, s.tasks, 2 * s.channels * sizeof(double)


KERNELS = {"Stretches": <size_t>prepare_stretches, "Moments": <size_t>prepare_moments}
