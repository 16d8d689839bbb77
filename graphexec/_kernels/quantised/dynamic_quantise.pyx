"""Dynamic quantisation: one step finds the range of each part of a tensor, and the next joins them and rounds."""
from libc.math cimport rintf
from libc.stdint cimport uint8_t

from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, lane_max, larger, load, load_upto, smaller, splat, vf, zeros
from .requantise cimport Rounder, Rounding, rounder_of, store_steps

cpdef enum:
    MOST_PARTS = 64
    PART_FLOATS = CACHE_LINE // 4  # a part's lowest and highest value, on a line of their own

cdef enum:
    WAYS = 4  # to hide the latency of a comparison


cdef struct DynamicQuantise:
    Int rounds  # whether this is the second step
    const float* x
    Int size
    float* ranges
    uint8_t* out
    float* scale
    uint8_t* zero
    # Derived:
    Int parts


cdef inline Int part_start(const DynamicQuantise* q, Int part) noexcept nogil:
    return min(share(ceil_div(q.size, CACHE_LINE), part, q.parts) * CACHE_LINE, q.size)


cdef void measure_part(const DynamicQuantise* q, Int part, Worker* worker) noexcept nogil:
    cdef const float* x = q.x + part_start(q, part)
    cdef const float* end = q.x + part_start(q, part + 1)
    cdef vf low[WAYS]
    cdef vf high[WAYS]
    cdef int way
    for way in range(WAYS):
        low[way] = high[way] = zeros()
    while x + WAYS * LANES <= end:
        for way in range(WAYS):
            low[way], high[way] = smaller(load(x), low[way]), larger(load(x), high[way])
            x += LANES
    while x < end:
        low[0], high[0] = smaller(load_upto(x, end - x), low[0]), larger(load_upto(x, end - x), high[0])
        x += LANES
    for way in range(1, WAYS):
        low[0], high[0] = smaller(low[way], low[0]), larger(high[way], high[0])
    cdef float* bounds = q.ranges + part * PART_FLOATS
    bounds[0], bounds[1] = -lane_max(zeros() - low[0]), lane_max(high[0])


cdef void round_part(const DynamicQuantise* q, Int part, Worker* worker) noexcept nogil:
    cdef Int other, at = part_start(q, part), end = part_start(q, part + 1)
    cdef const float* x = q.x
    cdef uint8_t* out = q.out
    cdef float low = 0, high = 0
    for other in range(q.parts):
        low, high = min(low, q.ranges[other * PART_FLOATS]), max(high, q.ranges[other * PART_FLOATS + 1])
    cdef float scale = (high - low) / <float>255 if high != low else 1, steps = rintf(-low / scale)
    cdef Int zero = <Int>steps if steps < 255 else 255
    cdef Rounding rounding = Rounding(scale, -zero, 255 - zero, zero)
    cdef Rounder rounder = rounder_of(&rounding)
    if part == 0:
        (<float*>q.scale)[0], (<uint8_t*>q.zero)[0] = scale, zero
    while at + LANES <= end:
        store_steps(rounder, out + at, load(x + at) / splat(scale), LANES)
        at += LANES
    if at < end:
        store_steps(rounder, out + at, load_upto(x + at, end - at) / splat(scale), end - at)


cdef void prepare_dynamic_quantise(DynamicQuantise* q, Launch* launch) noexcept nogil:
    launch.task = <Task>round_part if q.rounds else <Task>measure_part
    cdef Int tasks = max(task_count(launch, ceil_div(q.size, LANES), 8), 1)
    launch.tasks = q.parts = min(tasks, launch.threads, <Int>MOST_PARTS)


KERNELS = {"DynamicQuantise": <size_t>prepare_dynamic_quantise}
