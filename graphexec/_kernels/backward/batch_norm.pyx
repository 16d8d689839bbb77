"""The whole gradient of a batch or group norm of NCHW images. A set of planes comes from memory once."""
from libc.math cimport sqrt

from ..runtime.kernel cimport Int, Launch, Task, Worker, share, task_count
from ..simd.simd cimport LANES, lane_sum, load_padded, load_upto, madd, prefetch_near, splat, store_upto, vf, zeros


cdef struct BatchNormGradient:
    const float* upstream
    const float* x
    const float* gain
    double epsilon
    Int channels
    Int pixels  # of a plane
    Int sets  # of planes that are standardised together
    Int members
    Int set_step  # in planes
    Int member_step
    float* of_x
    float* of_gain  # an element for each plane
    float* of_offset
    Int tasks  # derived


cdef struct PlaneSums:  # of the deviations from a centre, their squares, the upstream gradient, and their products
    double deviation
    double square
    double upstream
    double product


cdef inline PlaneSums sum_plane(const BatchNormGradient* n, Int plane, float centre) noexcept nogil:
    cdef const float* x = n.x + plane * n.pixels
    cdef const float* upstream = n.upstream + plane * n.pixels
    cdef vf d, g, deviation = zeros(), square = zeros(), total = zeros(), product = zeros()
    cdef Int at, pixels = n.pixels
    for at from 0 <= at < pixels by LANES:
        prefetch_near(n.of_x + plane * pixels + at)
        d, g = load_padded(x + at, pixels - at, splat(centre)) - splat(centre), load_upto(upstream + at, pixels - at)
        deviation, square, total, product = deviation + d, madd(d, d, square), total + g, madd(g, d, product)
    return PlaneSums(lane_sum(deviation), lane_sum(square), lane_sum(total), lane_sum(product))


cdef inline float rough_mean(const float* x, Int pixels) noexcept nogil:
    """Deviations from it are small, so their sums cancel little."""
    cdef vf total = zeros()
    cdef Int at
    for at from 0 <= at < pixels by LANES:
        total = total + load_upto(x + at, pixels - at)
    return lane_sum(total) / pixels


cdef inline void write_plane(BatchNormGradient n, Int plane, vf mean, vf gain, vf slope, vf level) noexcept nogil:
    cdef Int at, end = (plane + 1) * n.pixels
    cdef vf rest
    for at from plane * n.pixels <= at < end by LANES:
        rest = madd(load_upto(n.x + at, end - at) - mean, slope, level)
        store_upto(n.of_x + at, load_upto(n.upstream + at, end - at) * gain - rest, end - at)


cdef void differentiate_set(const BatchNormGradient* n, Int first) noexcept nogil:
    cdef float centre = rough_mean(n.x + first * n.pixels, n.pixels)
    cdef double count = n.members * n.pixels, shift = 0, square = 0, level = 0, slope = 0, factor
    cdef Int member, plane
    cdef PlaneSums sums
    for member in range(n.members):
        plane = first + member * n.member_step
        sums = sum_plane(n, plane, centre)
        shift, square = shift + sums.deviation / count, square + sums.square / count
        n.of_gain[plane], n.of_offset[plane] = sums.product, sums.upstream
    factor = 1 / sqrt(square - shift * shift + n.epsilon)
    for member in range(n.members):
        plane = first + member * n.member_step
        n.of_gain[plane] = (n.of_gain[plane] - shift * n.of_offset[plane]) * factor
        slope += n.of_gain[plane] * n.gain[plane % n.channels] * factor * factor / count
        level += n.of_offset[plane] * n.gain[plane % n.channels] * factor / count
    for member in range(n.members):
        plane = first + member * n.member_step
        write_plane(
            n[0], plane, splat(centre), splat(n.gain[plane % n.channels] * factor), splat(slope),
            splat(level - shift * slope),
        )


cdef void differentiate_sets(const BatchNormGradient* n, Int index, Worker* worker) noexcept nogil:
    cdef Int each
    for each in range(share(n.sets, index, n.tasks), share(n.sets, index + 1, n.tasks)):
        differentiate_set(n, each * n.set_step)


cdef void prepare_batch_norm_gradient(BatchNormGradient* n, Launch* launch) noexcept nogil:
    launch.task = <Task>differentiate_sets
    launch.tasks = n.tasks = task_count(launch, n.sets if n.members else 0, n.members * (40 + n.pixels // 2))


KERNELS = {"BatchNormGradient": <size_t>prepare_batch_norm_gradient}
