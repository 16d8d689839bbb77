"""Cumulative sums and products along the middle axis of (outer, length, inner), in the order that NumPy takes them.

A long float32 total would drift, so after its first terms it is carried in float64.
"""
from libc.stdint cimport uint32_t, uint64_t

from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES

ctypedef fused Total:  # integers wrap
    float
    double
    uint32_t
    uint64_t

cdef enum:
    WIDEST = 2048  # columns of a strip; long runs suit the prefetcher
    NARROWEST = 256
    FIRST_TERMS = 256
    ABREAST = 4  # rows that advance together, to hide the latency of each one's total


cdef struct Cumulative:
    const char* x
    char* out
    Int itemsize
    Int floating
    Int multiplies
    Int outer
    Int length
    Int inner
    # Derived:
    Int strip
    Int tasks


cdef inline Int plain_terms(const Total* kind, Int length) noexcept nogil:
    return min(length, <Int>FIRST_TERMS) if Total is float else length


cdef inline void along_rows(const Total* x, Total* out, Int length, Int rows, bint multiplies) noexcept nogil:
    cdef Total totals[ABREAST]
    cdef double wide[ABREAST]
    cdef Int row, at
    for row in range(rows):
        totals[row] = out[row * length] = x[row * length]
    for at in range(1, plain_terms(x, length)):
        for row in range(rows):
            totals[row] = totals[row] * x[row * length + at] if multiplies else totals[row] + x[row * length + at]
            out[row * length + at] = totals[row]
    if Total is float:
        for row in range(rows):
            wide[row] = totals[row]
        for at in range(FIRST_TERMS, length):
            for row in range(rows):
                wide[row] = wide[row] * x[row * length + at] if multiplies else wide[row] + x[row * length + at]
                out[row * length + at] = <float>wide[row]


cdef inline void down_columns(
    const Total* x, Total* out, Int length, Int stride, Int count, bint multiplies
) noexcept nogil:
    cdef double wide[WIDEST]
    cdef Int row, at
    for at in range(count):
        out[at] = x[at]
    for row in range(1, plain_terms(x, length)):
        for at in range(row * stride, row * stride + count):
            out[at] = out[at - stride] * x[at] if multiplies else out[at - stride] + x[at]
    if Total is float:
        for at in range(count if length > FIRST_TERMS else 0):
            wide[at] = out[(FIRST_TERMS - 1) * stride + at]
        for row in range(FIRST_TERMS, length):
            for at in range(count):
                wide[at] = wide[at] * x[row * stride + at] if multiplies else wide[at] + x[row * stride + at]
                out[row * stride + at] = <float>wide[at]


cdef void accumulate(const Cumulative* r, const Total* x, Total* out, Int first, Int end) noexcept nogil:
    cdef Int unit, start, count, length = r.length, inner = r.inner, strips = ceil_div(inner, r.strip)
    cdef bint multiplies = r.multiplies
    while inner == 1 and first < end:
        if end - first >= ABREAST and not multiplies:
            along_rows(x + first * length, out + first * length, length, ABREAST, False)
            first += ABREAST
        else:
            along_rows(x + first * length, out + first * length, length, 1, multiplies)
            first += 1
    for unit in range(first, end):
        start = unit // strips * length * inner + unit % strips * r.strip
        count = min(inner - unit % strips * r.strip, r.strip)
        down_columns(x + start, out + start, length, inner, count, multiplies)


cdef void accumulate_part(const Cumulative* r, Int index, Worker* worker) noexcept nogil:
    cdef Int units = r.outer * ceil_div(r.inner, r.strip)
    cdef Int first = share(units, index, r.tasks), end = share(units, index + 1, r.tasks)
    if r.floating and r.itemsize == 4:
        accumulate(r, <const float*>r.x, <float*>r.out, first, end)
    elif r.floating:
        accumulate(r, <const double*>r.x, <double*>r.out, first, end)
    elif r.itemsize == 4:
        accumulate(r, <const uint32_t*>r.x, <uint32_t*>r.out, first, end)
    else:
        accumulate(r, <const uint64_t*>r.x, <uint64_t*>r.out, first, end)


cdef void prepare_cumulative(Cumulative* r, Launch* launch) noexcept nogil:
    cdef Int for_each_thread = ceil_div(r.inner, ceil_div(launch.threads, max(r.outer, 1)))
    r.strip = min(round_up(max(for_each_thread, 1), NARROWEST), <Int>WIDEST)
    cdef Int vectors = r.length * ceil_div(min(r.inner, r.strip), LANES)
    if vectors:
        r.tasks = task_count(launch, r.outer * ceil_div(r.inner, r.strip), 2 * vectors)
        launch.task, launch.tasks = <Task>accumulate_part, r.tasks


KERNELS = {"Cumulative": <size_t>prepare_cumulative}
