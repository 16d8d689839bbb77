"""Random floats. Each lane is a xoshiro128+ generator, which each task seeds from the operating system."""
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..runtime.system cimport fill_with_entropy
from ..simd.simd cimport LANES, add32, shift_left, shift_right, splat, square_root, store_upto, to_float, vf, vi
from ..simd.vmath cimport cos, log, sin


cdef enum:
    PAIR = 2 * LANES  # normal numbers come two vectors at a time
    CYCLES_PER_PAIR = 60


cdef struct Draw:
    float* out
    Int size
    Int is_normal
    Int tasks  # derived


cdef inline vf uniform(vi* state) noexcept nogil:
    """In [0, 1), from the top 24 bits of the next number."""
    cdef vi bits = add32(state[0], state[3]), shifted = shift_left(state[1], 9)
    state[2] ^= state[0]
    state[3] ^= state[1]
    state[1] ^= state[2]
    state[0] ^= state[3]
    state[2] ^= shifted
    state[3] = shift_left(state[3], 11) | shift_right(state[3], 21)
    return to_float(shift_right(bits, 8)) * splat(1.0 / (1 << 24))


cdef void draw_part(const Draw* d, Int index, Worker* worker) noexcept nogil:
    cdef Int at, start = share(d.size, index, d.tasks), end = share(d.size, index + 1, d.tasks)
    cdef vi state[4]
    cdef vf first, second, radius, angle
    fill_with_entropy(state, sizeof(state))
    for at from start <= at < end by PAIR:
        first = uniform(state)
        second = uniform(state)
        if d.is_normal:  # by Box and Muller's transform
            radius, angle = square_root(splat(-2) * log(splat(1) - first)), splat(6.28318531) * second
            first, second = radius * cos(angle), radius * sin(angle)
        store_upto(d.out + at, first, end - at)
        if at + LANES < end:
            store_upto(d.out + at + LANES, second, end - at - LANES)


cdef void prepare_draw(Draw* d, Launch* launch) noexcept nogil:
    d.tasks = min(task_count(launch, ceil_div(d.size, PAIR), CYCLES_PER_PAIR), launch.threads)  # seeding is slow
    launch.task, launch.tasks = <Task>draw_part, d.tasks


KERNELS = {"Draw": <size_t>prepare_draw}
