"""Rotary position embedding: x * cos + (-second half, first half) * sin, on each row."""
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, offset_of, share, task_count
from ..simd.simd cimport LANES, load_upto, madd, store_upto, vf


cdef struct Lines:  # contiguous rows; strides are in elements
    float* data
    Int* outer_strides
    Int stride


cdef struct Rotary:
    Lines x
    Lines cos
    Lines sin
    Lines out
    Int outer_rank
    Int* outer_shape
    Int period  # rows along the innermost axis
    Int rows
    Int half
    Int tasks


cdef inline float* line(const Rotary* r, const Lines* lines, Int row) noexcept nogil:
    cdef Int outer = offset_of(row // r.period, r.outer_rank, r.outer_shape, lines.outer_strides)
    return lines.data + outer + row % r.period * lines.stride


cdef inline void rotate(const float* x, const float* cos, const float* sin, float* out, Int half) noexcept nogil:
    cdef Int i, at, count
    cdef vf first, second
    for i in range(ceil_div(half, LANES)):
        at, count = i * LANES, half - i * LANES
        first, second = load_upto(x + at, count), load_upto(x + half + at, count)
        store_upto(out + at, first * load_upto(cos + at, count) - second * load_upto(sin + at, count), count)
        at += half
        store_upto(out + at, madd(second, load_upto(cos + at, count), first * load_upto(sin + at, count)), count)


cdef void rotate_part(const Rotary* r, Int index, Worker* worker) noexcept nogil:
    cdef Int row = share(r.rows, index, r.tasks), end = share(r.rows, index + 1, r.tasks), run, i
    cdef float* x
    cdef float* cos
    cdef float* sin
    cdef float* out
    while row < end:
        run = min(end - row, r.period - row % r.period)
        x, cos, sin, out = line(r, &r.x, row), line(r, &r.cos, row), line(r, &r.sin, row), line(r, &r.out, row)
        for i in range(run):
            rotate(x + i * r.x.stride, cos + i * r.cos.stride, sin + i * r.sin.stride, out + i * r.out.stride, r.half)
        row += run


cdef void prepare_rotary(Rotary* r, Launch* launch) noexcept nogil:
    launch.task = <Task>rotate_part
    launch.tasks = r.tasks = task_count(launch, r.rows, 8 * ceil_div(r.half, LANES))


KERNELS = {"Rotary": <size_t>prepare_rotary}
