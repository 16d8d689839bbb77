"""Pooling of planes with long lines, with vectors along a line: first down the window, and then across it."""
from ..gemm.window cimport Span, Window, inside
from ..runtime.kernel cimport Int, Launch, Task, Worker, round_up, share, task_count
from ..simd.simd cimport LANES, copy_floats, fill_floats, load, load_upto, splat, store_upto, vf, zeros
from .depthwise_pool cimport LARGEST, MEAN, TOTAL, Gathering
from .depthwise_pool_taps cimport nothing, take_in


cdef struct NchwPool:
    Int gathering
    Window window  # of one plane, whose lines are contiguous
    Int planes
    const float* x
    float* out
    # Derived:
    Int reach  # the pixels of a padded line
    Int tasks


cdef inline void combine_down(
    Gathering gathering, const Window* w, const float* plane, Span z, Span y, float* line
) noexcept nogil:
    cdef Int tap_z, tap_y, at, length = w.x.length
    cdef const float* source
    cdef bint is_first = True
    for tap_z in range(z.first, z.end):
        for tap_y in range(y.first, y.end):
            source = plane + (z.origin + tap_z * w.z.dilation) * w.z.step + (y.origin + tap_y * w.y.dilation) * w.y.step
            if is_first:
                copy_floats(line, source, length)
            for at from 0 <= at < (0 if is_first else length) by LANES:
                store_upto(
                    line + at, take_in(gathering, load(line + at), load_upto(source + at, length - at), zeros()),
                    length - at,
                )
            is_first = False
    if is_first:
        fill_floats(line, nothing(gathering), length)


cdef inline void combine_across(
    Gathering gathering, const Window* w, const float* line, float* totals, Int count
) noexcept nogil:
    cdef Int at, tap, taps = w.x.taps, dilation = w.x.dilation
    cdef vf total
    for at from 0 <= at < count by LANES:
        total = load(line + at)
        for tap in range(1, taps):
            total = take_in(gathering, total, load(line + at + tap * dilation), zeros())
        store_upto(totals + at, total, count - at)


cdef inline void pick_every(int stride, const float* totals, float* out, Int count) noexcept nogil:
    cdef Int at
    for at in range(count):
        out[at] = totals[at * stride]


cdef inline void pool_lines(Gathering gathering, const NchwPool* p, Int first, Int end, float* line) noexcept nogil:
    cdef const Window* w = &p.window
    cdef Int row, at, width = w.x.positions, stride = w.x.stride
    cdef float* totals = line + p.reach
    cdef float* counts = totals + p.reach
    cdef float* out
    cdef vf lines
    cdef Span x, y, z
    fill_floats(line, nothing(gathering), p.reach)
    for at in range(width if p.gathering == MEAN else 0):
        x = inside(&w.x, at)
        counts[at] = x.end - x.first
    for row in range(first, end):
        y, z = inside(&w.y, row % w.y.positions), inside(&w.z, row // w.y.positions % w.z.positions)
        out = p.out + row * width
        combine_down(gathering, w, p.x + row // (w.y.positions * w.z.positions) * w.image_step, z, y, line + w.x.before)
        combine_across(gathering, w, line, out if stride == 1 else totals, (width - 1) * stride + 1)
        if stride == 2:
            pick_every(2, totals, out, width)
        elif stride > 2:
            pick_every(stride, totals, out, width)
        lines = splat((y.end - y.first) * (z.end - z.first))
        for at from 0 <= at < (width if p.gathering == MEAN else 0) by LANES:
            store_upto(out + at, load_upto(out + at, width - at) / (load(counts + at) * lines), width - at)


cdef void nchw_pool_part(const NchwPool* p, Int index, Worker* worker) noexcept nogil:
    cdef Int rows = p.planes * p.window.z.positions * p.window.y.positions
    cdef Int first = share(rows, index, p.tasks), end = share(rows, index + 1, p.tasks)
    if p.gathering == LARGEST:
        pool_lines(LARGEST, p, first, end, <float*>worker.scratch)
    else:
        pool_lines(TOTAL, p, first, end, <float*>worker.scratch)


cdef void prepare_nchw_pool(NchwPool* p, Launch* launch) noexcept nogil:
    cdef const Window* w = &p.window
    cdef Int covered = (w.x.positions - 1) * w.x.stride + (w.x.taps - 1) * w.x.dilation + 1
    p.reach = round_up(max(covered, w.x.before + w.x.length), LANES) + LANES
    cdef Int cycles = 20 + p.reach // LANES * (w.z.taps * w.y.taps + w.x.taps)
    launch.task, launch.scratch = <Task>nchw_pool_part, 3 * 4 * p.reach
    if w.x.positions:
        launch.tasks = p.tasks = task_count(launch, p.planes * w.z.positions * w.y.positions, cycles)


KERNELS = {"NchwPool": <size_t>prepare_nchw_pool}
