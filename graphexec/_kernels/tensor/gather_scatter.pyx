"""Reads and writes single elements where indices say, along the middle axis of (outer, length, inner)."""
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport (
    CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, report_bad_index, share, task_count,
)
from ..simd.simd cimport LANES, prefetch_near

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

cdef enum:
    LINE_OF_INDICES = CACHE_LINE / 8
    INDICES_AHEAD = 512  # they are most of what a gather reads, and come from memory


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
    const char* x  # (outer, length, inner), with contiguous rows
    Int outer_stride  # in elements
    Int row_stride
    char* out
    Int itemsize
    # Derived:
    Int strip  # columns; if not all of them, each strip of `x` is copied to scratch, where it stays in L2
    Int tasks


cdef struct Reach:  # the element for index number `at` is at `position * row_stride + at * column_stride`
    Int row_stride
    Int column_stride
    Int ahead  # from an index to one that will be wanted soon


cdef inline void gather_run(IndexRun run, const Item* x, Reach reach, Item* out, Worker* worker) noexcept nogil:
    cdef const Int* indices = run.indices
    cdef Int position
    cdef Unrolled i
    while run.count > 0:
        prefetch_near(indices + reach.ahead)
        for i in range(LINE_OF_INDICES):
            if i == run.count:
                return
            position = position_of(indices[i * run.stride], run.length, worker)
            if position < 0:
                return
            out[i] = x[position * reach.row_stride + i * reach.column_stride]
        indices += LINE_OF_INDICES * run.stride
        x += LINE_OF_INDICES * reach.column_stride
        out += LINE_OF_INDICES
        run.count -= LINE_OF_INDICES


cdef inline void gather_any_run(IndexRun run, const Item* x, Reach reach, Item* out, Worker* worker) noexcept nogil:
    """Whole lines of contiguous indices have a loop of their own, with fewer tests."""
    cdef Int whole = run.count // LINE_OF_INDICES * LINE_OF_INDICES if run.stride == 1 else 0
    gather_run(IndexRun(run.indices, 1, whole, run.length), x, reach, out, worker)
    run.indices += whole
    run.count -= whole
    gather_run(run, x + whole * reach.column_stride, reach, out + whole, worker)


cdef void gather_rows(
    const GatherItems* g, const Item* x, Item* out, Int first, Int end, Worker* worker
) noexcept nogil:
    """Rows are counted through each strip of each matrix."""
    cdef Indices i = g.indices
    cdef Int strip, outer, column, width, row, start, stop
    cdef Int strips = ceil_div(i.inner, g.strip)
    cdef Int size = sizeof(Item)
    cdef Reach reach = Reach(g.row_stride, 1, ceil_div(INDICES_AHEAD, g.strip) * i.row_stride)
    cdef IndexRun run
    cdef Matrix staged, original
    cdef const Int* indices
    cdef const Item* source
    cdef Item* target
    for strip in range(first // i.count, ceil_div(end, i.count)):
        outer = strip // strips if strips > 1 else strip
        column = (strip - outer * strips) * g.strip
        width = min(i.inner - column, g.strip)
        indices = i.data + outer * i.outer_stride + column * i.column_stride
        source = x + outer * g.outer_stride + column
        target = out + outer * i.count * i.inner + column
        start, stop = max(first - strip * i.count, 0), min(end - strip * i.count, i.count)
        if i.inner == 1:
            run = IndexRun(indices + start * i.row_stride, i.row_stride, stop - start, i.length)
            gather_any_run(run, source, Reach(g.row_stride, 0, INDICES_AHEAD), target + start, worker)
            continue
        if strips > 1:
            if worker.holds != strip:
                staged = Matrix(worker.scratch, g.strip * size, size)
                original = Matrix(<char*>source, g.row_stride * size, size)
                copy_matrix(&staged, &original, i.length, width, size)
                worker.holds = strip
            source, reach.row_stride = <const Item*>worker.scratch, g.strip
        for row in range(start, stop):
            run = IndexRun(indices + row * i.row_stride, i.column_stride, width, i.length)
            gather_any_run(run, source, reach, target + row * i.inner, worker)


cdef inline Int rows_to_gather(const GatherItems* g) noexcept nogil:
    return g.indices.outer * ceil_div(g.indices.inner, g.strip) * g.indices.count


cdef void gather_part(const GatherItems* g, Int index, Worker* worker) noexcept nogil:
    cdef Int first = share(rows_to_gather(g), index, g.tasks), end = share(rows_to_gather(g), index + 1, g.tasks)
    if g.itemsize == 1:
        gather_rows(g, <const uint8_t*>g.x, <uint8_t*>g.out, first, end, worker)
    elif g.itemsize == 2:
        gather_rows(g, <const uint16_t*>g.x, <uint16_t*>g.out, first, end, worker)
    elif g.itemsize == 4:
        gather_rows(g, <const int32_t*>g.x, <int32_t*>g.out, first, end, worker)
    else:
        gather_rows(g, <const int64_t*>g.x, <int64_t*>g.out, first, end, worker)


cdef void prepare_gather_items(GatherItems* g, Launch* launch) noexcept nogil:
    cdef const Indices* i = &g.indices
    cdef Int lines = l2_bytes // 2 // CACHE_LINE // max(i.length, 1)  # of each row, that L2 has room for
    g.strip = max(i.inner, 1)
    # The copy pays if each of its cache lines is then read many times.
    if 0 < lines * CACHE_LINE < i.inner * g.itemsize and 2 * i.count >= i.length and i.column_stride:
        g.strip = lines * CACHE_LINE // g.itemsize
        launch.scratch = i.length * lines * CACHE_LINE
    launch.task = <Task>gather_part
    launch.tasks = g.tasks = task_count(launch, rows_to_gather(g), 2 * g.strip)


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
