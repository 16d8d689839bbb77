"""Running sums and products along the middle axis of (outer, length, inner), in the order that NumPy takes them."""
from libc.stdint cimport uint32_t, uint64_t

from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES

ctypedef fused Total:  # integers wrap
    float
    double
    uint32_t
    uint64_t

cdef enum:
    STRIP = 512  # columns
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
    Int tasks  # derived


cdef inline void along_rows(const Total* x, Total* out, Int length, Int rows, bint multiplies) noexcept nogil:
    cdef Total totals[ABREAST]
    cdef Int row, at
    for row in range(rows):
        totals[row] = out[row * length] = x[row * length]
    for at in range(1, length):
        for row in range(rows):
            totals[row] = totals[row] * x[row * length + at] if multiplies else totals[row] + x[row * length + at]
            out[row * length + at] = totals[row]


cdef void accumulate(const Cumulative* r, const Total* x, Total* out, Int first, Int end) noexcept nogil:
    cdef Int unit, row, at, start, count, length = r.length, inner = r.inner, strips = ceil_div(inner, STRIP)
    cdef bint multiplies = r.multiplies
    while inner == 1 and first < end:
        if end - first >= ABREAST and not multiplies:
            along_rows(x + first * length, out + first * length, length, ABREAST, False)
            first += ABREAST
        else:
            along_rows(x + first * length, out + first * length, length, 1, multiplies)
            first += 1
    for unit in range(first, end):
        start = unit // strips * length * inner + unit % strips * STRIP
        count = min(inner - unit % strips * STRIP, <Int>STRIP)
        for at in range(start, start + count):
            out[at] = x[at]
        for row in range(1, length):
            for at in range(start + row * inner, start + row * inner + count):
                out[at] = out[at - inner] * x[at] if multiplies else out[at - inner] + x[at]


cdef void accumulate_part(const Cumulative* r, Int index, Worker* worker) noexcept nogil:
    cdef Int units = r.outer * ceil_div(r.inner, STRIP)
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
    cdef Int vectors = r.length * ceil_div(min(r.inner, <Int>STRIP), LANES)
    if vectors:
        r.tasks = task_count(launch, r.outer * ceil_div(r.inner, STRIP), 2 * vectors)
        launch.task, launch.tasks = <Task>accumulate_part, r.tasks


KERNELS = {"Cumulative": <size_t>prepare_cumulative}
