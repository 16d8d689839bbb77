"""The mean and spread of each group of channels of (images, pixels, channels), in one read of them.

Each stretch of pixels is measured from its own first pixel, so a large mean costs no accuracy.
"""
from libc.math cimport sqrt

from .kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from .simd cimport LANES, load_upto, madd, splat, store_upto, vf, zeros

cpdef enum:
    STRETCH = 128  # pixels

cdef enum:
    SWEEP = 16  # pixels read side by side: few enough streams for the prefetcher


cdef struct Stretches:
    const float* x
    Int images
    Int pixels
    Int channels
    float* partial  # for each stretch: its channels' means less its first pixel, then their squared deviations
    Int tasks  # derived


cdef struct Moments:
    Stretches stretches
    Int groups
    double epsilon
    float* mean  # these two have an element for each image and channel
    float* inverse_deviation


cdef void measure(const float* x, Int pixels, Int channels, float* sums, float* squares) noexcept nogil:
    cdef Int first, channel, pixel, count
    cdef vf origin, total, total_square, deviation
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
    cdef Int unit, pixel, count = ceil_div(s.pixels, STRETCH)
    cdef float* partial
    for unit in range(share(s.images * count, index, s.tasks), share(s.images * count, index + 1, s.tasks)):
        pixel, partial = unit % count * STRETCH, s.partial + 2 * unit * s.channels
        measure(
            s.x + (unit // count * s.pixels + pixel) * s.channels, min(s.pixels - pixel, <Int>STRETCH), s.channels,
            partial, partial + s.channels,
        )


cdef void prepare_stretches(Stretches* s, Launch* launch) noexcept nogil:
    s.tasks = task_count(launch, s.images * ceil_div(s.pixels, STRETCH), 2 * STRETCH * ceil_div(s.channels, LANES))
    launch.task, launch.tasks = <Task>measure_stretches, s.tasks


cdef void combine_image(const Moments* m, Int image, double* sums, double* squares) noexcept nogil:
    cdef Int channels = m.stretches.channels, pixels = m.stretches.pixels, size = channels // m.groups
    cdef Int stretch, channel, group, count = ceil_div(pixels, STRETCH)
    cdef const float* x = m.stretches.x + image * pixels * channels
    cdef const float* partial
    cdef double weight, shift, mean, spread
    for channel in range(channels):
        sums[channel] = squares[channel] = 0
    for stretch in range(count):
        partial = m.stretches.partial + 2 * (image * count + stretch) * channels
        weight = min(pixels - stretch * STRETCH, <Int>STRETCH)
        for channel in range(channels):
            shift = <double>x[stretch * STRETCH * channels + channel] - x[channel] + partial[channel]
            sums[channel] += weight * shift
            squares[channel] += partial[channels + channel] + weight * shift * shift
    for group in range(m.groups):
        mean = spread = 0
        for channel in range(group * size, (group + 1) * size):
            mean += (x[channel] + sums[channel] / pixels) / size
        for channel in range(group * size, (group + 1) * size):
            shift = x[channel] - mean
            spread += squares[channel] + shift * (2 * sums[channel] + pixels * shift)
        spread = 1 / sqrt(max(spread, 0.0) / (pixels * size) + m.epsilon) if spread == spread else spread
        for channel in range(image * channels + group * size, image * channels + (group + 1) * size):
            m.mean[channel], m.inverse_deviation[channel] = <float>mean, <float>spread


cdef void combine_stretches(const Moments* m, Int index, Worker* worker) noexcept nogil:
    cdef const Stretches* s = &m.stretches
    cdef double* sums = <double*>worker.scratch
    cdef Int image
    for image in range(share(s.images, index, s.tasks), share(s.images, index + 1, s.tasks)):
        combine_image(m, image, sums, sums + s.channels)


cdef void prepare_moments(Moments* m, Launch* launch) noexcept nogil:
    cdef Stretches* s = &m.stretches
    if s.pixels:
        s.tasks = task_count(launch, s.images, s.channels * (16 + s.pixels // STRETCH))
        launch.task, launch.tasks, launch.scratch = <Task>combine_stretches, s.tasks, 2 * s.channels * sizeof(double)


KERNELS = {"Stretches": <size_t>prepare_stretches, "Moments": <size_t>prepare_moments}
