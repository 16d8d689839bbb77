"""Reduces the middle axis of (outer, length, inner)."""
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t

from .kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from .simd cimport LANES, lane_sum, load_padded, splat, store, store_upto, vf
from .vmath cimport maximum, minimum

cpdef enum Combination:
    SUM
    PRODUCT
    MAXIMUM
    MINIMUM

cdef enum:
    WAYS = 4  # vectors at once
    RUN = 256  # steps summed before they join the total, which keeps long sums accurate

ctypedef fused Whole:
    uint8_t  # booleans
    int32_t
    int64_t


cdef struct Reduce:
    Int combination
    Int whole_bytes  # the size of an integer element, or 0 for float32
    const char* x
    char* out  # (outer, pieces, inner)
    Int outer
    Int length
    Int inner
    Int piece  # the length of each part that is reduced by itself
    Int pieces
    Int divisor  # for a mean of floats; negative for none
    # Derived:
    Int strips  # of inner
    Int tasks


cdef inline vf identity(Combination combination) noexcept nogil:
    if combination == SUM or combination == PRODUCT:
        return splat(combination == PRODUCT)
    return splat(-INFINITY if combination == MAXIMUM else INFINITY)


cdef inline vf combine(Combination combination, vf a, vf b) noexcept nogil:
    if combination == SUM:
        return a + b
    if combination == PRODUCT:
        return a * b
    return maximum(a, b) if combination == MAXIMUM else minimum(a, b)


cdef inline void sweep(
    Combination combination, vf* totals, const float* x, Int steps, Int stride, Int width
) noexcept nogil:
    """Combine `steps` rows of `width` floats, at most WAYS vectors, into `totals`."""
    cdef vf run[WAYS]
    cdef Int way, _
    while steps > 0:
        for way in range(WAYS):
            run[way] = identity(combination)
        for _ in range(min(steps, <Int>RUN)):
            for way in range(WAYS):
                if way * LANES < width:
                    run[way] = combine(
                        combination, run[way], load_padded(x + way * LANES, width - way * LANES, identity(combination))
                    )
            x += stride
        for way in range(WAYS):
            totals[way] = combine(combination, totals[way], run[way])
        steps -= RUN


cdef inline void reduce_floats(
    Combination combination, const Reduce* r, const float* x, Int length, Int width, float* out
) noexcept nogil:
    cdef vf totals[WAYS]
    cdef float lanes[LANES]
    cdef vf total, divisor = splat(r.divisor if r.divisor >= 0 else 1)
    cdef Int way, whole = length // (WAYS * LANES)
    for way in range(WAYS):
        totals[way] = identity(combination)
    if r.inner > 1:
        sweep(combination, totals, x, length, r.inner, width)
        for way in range(WAYS):
            if way * LANES < width:
                store_upto(out + way * LANES, totals[way] / divisor, width - way * LANES)
        return
    sweep(combination, totals, x, whole, WAYS * LANES, WAYS * LANES)
    sweep(combination, totals, x + whole * WAYS * LANES, 1, 0, length % (WAYS * LANES))
    total = combine(combination, combine(combination, totals[0], totals[1]), combine(combination, totals[2], totals[3]))
    if combination == SUM:
        total = splat(lane_sum(total))
    else:
        store(lanes, total)
        for way in range(1, min(length, <Int>LANES)):
            total = combine(combination, total, splat(lanes[way]))
    store_upto(out, total / divisor, 1)


cdef void reduce_wholes(const Reduce* r, const Whole* x, Int length, Int width, Whole* out) noexcept nogil:
    cdef int64_t highest = 1 if Whole is uint8_t else INT32_MAX if Whole is int32_t else INT64_MAX
    cdef int64_t lowest = 0 if Whole is uint8_t else INT32_MIN if Whole is int32_t else INT64_MIN
    cdef Int column, step, combination = r.combination
    cdef Whole total, element
    for column in range(width):
        total = (
            0 if combination == SUM else 1 if combination == PRODUCT else lowest if combination == MAXIMUM else highest
        )
        for step in range(length):
            element = x[step * r.inner + column]
            if combination == SUM or combination == PRODUCT:
                total = <Whole>(
                    <uint64_t>total + <uint64_t>element if combination == SUM else <uint64_t>total * <uint64_t>element
                )
            else:
                total = max(total, element) if combination == MAXIMUM else min(total, element)
        out[column] = total


cdef void reduce_part(const Reduce* r, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, units = r.outer * r.pieces * r.strips, row, start, column, length, width, source, target
    for unit in range(share(units, index, r.tasks), share(units, index + 1, r.tasks)):
        row, column = unit // r.strips, unit % r.strips * WAYS * LANES
        start = row % r.pieces * r.piece
        length, width = min(r.length - start, r.piece), min(r.inner - column, <Int>WAYS * LANES)
        source, target = (row // r.pieces * r.length + start) * r.inner + column, row * r.inner + column
        if r.whole_bytes == 1:
            reduce_wholes(r, <const uint8_t*>r.x + source, length, width, <uint8_t*>r.out + target)
        elif r.whole_bytes == 4:
            reduce_wholes(r, <const int32_t*>r.x + source, length, width, <int32_t*>r.out + target)
        elif r.whole_bytes == 8:
            reduce_wholes(r, <const int64_t*>r.x + source, length, width, <int64_t*>r.out + target)
        elif r.combination == SUM:
            reduce_floats(SUM, r, <const float*>r.x + source, length, width, <float*>r.out + target)
        elif r.combination == MAXIMUM:
            reduce_floats(MAXIMUM, r, <const float*>r.x + source, length, width, <float*>r.out + target)
        else:
            reduce_floats(
                <Combination>r.combination, r, <const float*>r.x + source, length, width, <float*>r.out + target
            )


cdef void prepare_reduce(Reduce* r, Launch* launch) noexcept nogil:
    r.strips = ceil_div(r.inner, WAYS * LANES)
    cdef Int cycles = 20 + 2 * ceil_div(min(r.length, r.piece) * min(r.inner, <Int>WAYS * LANES), LANES)
    launch.task = <Task>reduce_part
    launch.tasks = r.tasks = task_count(launch, r.outer * r.pieces * r.strips, cycles)


KERNELS = {"Reduce": <size_t>prepare_reduce}
