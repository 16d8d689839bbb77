"""Adds overlapping windows back together along one axis. Col2Im does so for each of its axes in turn."""
from libc.string cimport memset

from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES


cdef struct OverlapAdd:
    const float* x  # (outer, taps, middle, positions, inner)
    float* out  # (outer, middle, length, inner)
    Int outer
    Int taps
    Int middle
    Int positions
    Int length
    Int inner
    Int stride
    Int dilation
    Int before  # the padding
    Int tasks  # derived


cdef inline void add_run(float* out, Int stride, const float* x, Int count) noexcept nogil:
    cdef Int at
    for at in range(count):
        out[at * stride] += x[at]


cdef inline void add_tap(const OverlapAdd* o, const float* x, Int tap, float* out) noexcept nogil:
    cdef Int position
    cdef Int start = tap * o.dilation - o.before
    cdef Int first = ceil_div(max(-start, 0), o.stride)
    cdef Int count = min(ceil_div(max(o.length - start, 0), o.stride), o.positions) - first
    x += first * o.inner
    out += (start + first * o.stride) * o.inner
    if o.stride == 1:
        add_run(out, 1, x, count * o.inner)
    elif o.inner == 1:
        add_run(out, o.stride, x, count)
    else:
        for position in range(count):
            add_run(out + position * o.stride * o.inner, 1, x + position * o.inner, o.inner)


cdef void add_part(const OverlapAdd* o, Int index, Worker* worker) noexcept nogil:
    cdef Int line, tap, first
    cdef Int lines = o.outer * o.middle
    cdef float* out
    for line in range(share(lines, index, o.tasks), share(lines, index + 1, o.tasks)):
        out = o.out + line * o.length * o.inner
        first = line // o.middle * o.taps * o.middle + line % o.middle
        memset(out, 0, o.length * o.inner * sizeof(float))
        for tap in range(o.taps):
            add_tap(o, o.x + (first + tap * o.middle) * o.positions * o.inner, tap, out)


cdef void prepare_overlap_add(OverlapAdd* o, Launch* launch) noexcept nogil:
    launch.task = <Task>add_part
    launch.tasks = o.tasks = task_count(launch, o.outer * o.middle, o.taps * (20 + 2 * o.positions * o.inner // LANES))


KERNELS = {"OverlapAdd": <size_t>prepare_overlap_add}
