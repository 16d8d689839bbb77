"""Reads and writes single elements where indices say, along the middle axis of (outer, length, inner)."""
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, report_bad_index, share, task_count
from ..simd.simd cimport LANES

ctypedef fused Item:
    uint8_t
    uint16_t
    int32_t
    int64_t
    float
    double

cpdef enum Combine:
    REPLACE
    ADD
    MULTIPLY
    MAXIMUM
    MINIMUM


cdef struct Indices:  # of shape (outer, count, inner), with strides in elements
    const Int* data
    Int outer
    Int count
    Int inner
    Int outer_stride
    Int row_stride
    Int column_stride
    Int length  # of the axis that they index


cdef struct IndexRun:  # along a row, or down a matrix whose rows are single indices
    const Int* indices
    Int stride
    Int count
    Int length


cdef inline Int position_of(Int index, Int length, Worker* worker) noexcept nogil:
    """-1, with a report, if the index is out of range."""
    if <size_t>index < <size_t>length:
        return index
    if -length <= index < 0:
        return index + length
    report_bad_index(worker, index, length)
    return -1


cdef struct GatherItems:
    Indices indices
    const char* x
    char* out
    Int itemsize
    Int tasks  # derived


cdef inline void gather_run(IndexRun run, const Item* x, Int inner, Item* out, Worker* worker) noexcept nogil:
    cdef Int at, position
    for at in range(run.count):
        position = position_of(run.indices[at * run.stride], run.length, worker)
        if position < 0:
            return
        out[at] = x[position] if inner == 1 else x[position * inner + at]


cdef void gather_rows(
    const GatherItems* g, const Item* x, Item* out, Int first, Int end, Worker* worker
) noexcept nogil:
    cdef Indices i = g.indices
    cdef Int outer, row, start, stop
    cdef IndexRun run
    cdef const Int* indices
    cdef const Item* source
    cdef Item* target
    for outer in range(first // i.count, ceil_div(end, i.count)):
        indices, source = i.data + outer * i.outer_stride, x + outer * i.length * i.inner
        target = out + outer * i.count * i.inner
        start, stop = max(first - outer * i.count, 0), min(end - outer * i.count, i.count)
        if i.inner == 1:
            run = IndexRun(indices + start * i.row_stride, i.row_stride, stop - start, i.length)
            gather_run(run, source, 1, target + start, worker)
        else:
            for row in range(start, stop):
                run = IndexRun(indices + row * i.row_stride, i.column_stride, i.inner, i.length)
                gather_run(run, source, i.inner, target + row * i.inner, worker)


cdef void gather_part(const GatherItems* g, Int index, Worker* worker) noexcept nogil:
    cdef Int rows = g.indices.outer * g.indices.count
    cdef Int first = share(rows, index, g.tasks), end = share(rows, index + 1, g.tasks)
    if g.itemsize == 1:
        gather_rows(g, <const uint8_t*>g.x, <uint8_t*>g.out, first, end, worker)
    elif g.itemsize == 2:
        gather_rows(g, <const uint16_t*>g.x, <uint16_t*>g.out, first, end, worker)
    elif g.itemsize == 4:
        gather_rows(g, <const int32_t*>g.x, <int32_t*>g.out, first, end, worker)
    else:
        gather_rows(g, <const int64_t*>g.x, <int64_t*>g.out, first, end, worker)


cdef void prepare_gather_items(GatherItems* g, Launch* launch) noexcept nogil:
    g.tasks = task_count(launch, g.indices.outer * g.indices.count, 2 * g.indices.inner)
    launch.task, launch.tasks = <Task>gather_part, g.tasks


cdef struct ScatterItems:  # each element has one task that updates it, in order, so results never vary
    Indices indices
    const char* updates
    char* out  # holds the original already
    Int itemsize
    Int floating
    Int combine  # narrow items are only replaced
    # Derived:
    Int outer_parts
    Int parts  # of the positions if whole rows move, else of the columns


cdef inline void update(Item* target, Item x, Int combine) noexcept nogil:
    if combine == REPLACE or sizeof(Item) < 4:
        target[0] = x
    elif combine >= MAXIMUM:
        target[0] = x if isnan(<float>x) or (x > target[0] if combine == MAXIMUM else x < target[0]) else target[0]
    elif Item is float or Item is double:
        target[0] = target[0] + x if combine == ADD else target[0] * x
    else:  # unsigned arithmetic wraps
        target[0] = <Item>(<size_t>target[0] + <size_t>x if combine == ADD else <size_t>target[0] * <size_t>x)


cdef inline bint moves_rows(const Indices* i) noexcept nogil:
    return i.column_stride == 0 and i.inner > 1


cdef inline void scatter_run(
    IndexRun run, const Item* updates, Int inner, Item* out, Int combine, Worker* worker
) noexcept nogil:
    cdef Int at, position
    for at in range(run.count):
        position = position_of(run.indices[at * run.stride], run.length, worker)
        if position < 0:
            return
        update(out + (position if inner == 1 else position * inner + at), updates[at], combine)


cdef inline void scatter_matrix(
    const ScatterItems* s, const Int* indices, const Item* updates, Item* out, Int part, Int combine, Worker* worker
) noexcept nogil:
    cdef Indices i = s.indices
    cdef Int row, column, position, extent = i.length if moves_rows(&i) else i.inner
    cdef Int first = share(extent, part, s.parts), end = share(extent, part + 1, s.parts)
    cdef IndexRun run = IndexRun(indices, i.row_stride, i.count, i.length)
    if i.inner == 1:
        scatter_run(run, updates, 1, out, combine, worker)
        return
    for row in range(i.count):
        if moves_rows(&i):
            position = position_of(indices[row * i.row_stride], i.length, worker)
            for column in range(i.inner if first <= position < end else 0):
                update(out + position * i.inner + column, updates[row * i.inner + column], combine)
        else:
            run = IndexRun(indices + row * i.row_stride, i.column_stride, end - first, i.length)
            run.indices += first * i.column_stride
            scatter_run(run, updates + row * i.inner + first, i.inner, out + first, combine, worker)


cdef void scatter_matrices(
    const ScatterItems* s, const Item* updates, Item* out, Int index, Worker* worker
) noexcept nogil:
    cdef const Indices* i = &s.indices
    cdef Int outer, outer_part = index // s.parts, part = index % s.parts
    cdef const Int* indices
    cdef const Item* source
    cdef Item* target
    for outer in range(share(i.outer, outer_part, s.outer_parts), share(i.outer, outer_part + 1, s.outer_parts)):
        indices = i.data + outer * i.outer_stride
        source, target = updates + outer * i.count * i.inner, out + outer * i.length * i.inner
        if s.combine == REPLACE:
            scatter_matrix(s, indices, source, target, part, REPLACE, worker)
        elif s.combine == ADD:
            scatter_matrix(s, indices, source, target, part, ADD, worker)
        else:
            scatter_matrix(s, indices, source, target, part, s.combine, worker)


cdef void scatter_part(const ScatterItems* s, Int index, Worker* worker) noexcept nogil:
    if s.itemsize == 1:
        scatter_matrices(s, <const uint8_t*>s.updates, <uint8_t*>s.out, index, worker)
    elif s.itemsize == 2:
        scatter_matrices(s, <const uint16_t*>s.updates, <uint16_t*>s.out, index, worker)
    elif s.itemsize == 4 and s.floating:
        scatter_matrices(s, <const float*>s.updates, <float*>s.out, index, worker)
    elif s.itemsize == 4:
        scatter_matrices(s, <const int32_t*>s.updates, <int32_t*>s.out, index, worker)
    elif s.floating:
        scatter_matrices(s, <const double*>s.updates, <double*>s.out, index, worker)
    else:
        scatter_matrices(s, <const int64_t*>s.updates, <int64_t*>s.out, index, worker)


cdef void prepare_scatter_items(ScatterItems* s, Launch* launch) noexcept nogil:
    cdef const Indices* i = &s.indices
    cdef Int tasks = task_count(launch, i.outer * i.count, 4 * ceil_div(i.inner, LANES if moves_rows(i) else 2))
    if tasks:
        s.outer_parts = min(tasks, i.outer)
        # Every part reads all of its matrix's indices or rows, which pays only where rows are long.
        s.parts = max(min(min(tasks, launch.threads) // s.outer_parts, i.inner * s.itemsize // CACHE_LINE), 1)
        launch.task, launch.tasks = <Task>scatter_part, s.outer_parts * s.parts


cdef struct FlattenIndices:
    const Int* indices
    Int count
    Int rank
    Int* shape
    Int* out
    Int tasks  # derived


cdef void flatten_part(const FlattenIndices* f, Int index, Worker* worker) noexcept nogil:
    cdef Int row, axis, flat, rank = f.rank
    for row in range(share(f.count, index, f.tasks), share(f.count, index + 1, f.tasks)):
        flat = 0
        for axis in range(rank):
            flat = flat * f.shape[axis] + position_of(f.indices[row * rank + axis], f.shape[axis], worker)
        f.out[row] = flat


cdef void prepare_flatten_indices(FlattenIndices* f, Launch* launch) noexcept nogil:
    f.tasks = task_count(launch, f.count, 1 + 2 * f.rank)
    launch.task, launch.tasks = <Task>flatten_part, f.tasks


KERNELS = {
    "GatherItems": <size_t>prepare_gather_items,
    "ScatterItems": <size_t>prepare_scatter_items,
    "FlattenIndices": <size_t>prepare_flatten_indices,
}
