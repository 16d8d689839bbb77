"""Picks slices by index, and counts."""
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, report_bad_index, share, task_count
from ..simd.simd cimport copy_bytes, prefetch_near

cdef enum:
    AHEAD = 8  # slices; the hardware cannot guess where a table's next row is
    FETCHED_BYTES = 256  # of each, after which it can
    SHORT_BYTES = 512  # for which a call to memcpy would cost more than the copy


cdef struct Take:  # (outer, length, slice) to (outer, count, slice)
    const char* x
    const char* indices
    Int index_bytes
    Int index_stride  # in elements
    char* out
    Int out_stride  # bytes from slice to slice
    Int outer
    Int length
    Int count
    Int slice_bytes
    Int tasks


cdef inline Int index_at(const Take* t, Int position) noexcept nogil:
    position *= t.index_stride
    return (<const int64_t*>t.indices)[position] if t.index_bytes == 8 else (<const int32_t*>t.indices)[position]


cdef inline void take_slices(const Take* arguments, Int first, Int end, Int size, Worker* worker) noexcept nogil:
    cdef Take t = arguments[0]
    cdef const char* x = t.x + first // t.count * t.length * size
    cdef const char* source
    cdef size_t ahead
    cdef Int slot, index, line, position = first % t.count
    for slot in range(first, end):
        if size > 8 and position + AHEAD < t.count:
            ahead = <size_t>x + <size_t>index_at(&t, position + AHEAD) * size  # unchecked, and only a hint
            for line from 0 <= line < min(size, <Int>FETCHED_BYTES) by CACHE_LINE:
                prefetch_near(<char*>(ahead + line))
        index = index_at(&t, position)
        if not -t.length <= index < t.length:
            report_bad_index(worker, index, t.length)
            return
        source = x + (index + t.length if index < 0 else index) * size
        if 8 < size <= SHORT_BYTES:
            copy_bytes(t.out + slot * t.out_stride, source, size)
        else:
            memcpy(t.out + slot * t.out_stride, source, size)
        position += 1
        if position == t.count:
            position, x = 0, x + t.length * size


cdef void take_part(const Take* t, Int index, Worker* worker) noexcept nogil:
    cdef Int first = share(t.outer * t.count, index, t.tasks), end = share(t.outer * t.count, index + 1, t.tasks)
    if t.slice_bytes == 4:  # with a constant size, memcpy is one move
        take_slices(t, first, end, 4, worker)
    elif t.slice_bytes == 8:
        take_slices(t, first, end, 8, worker)
    else:
        take_slices(t, first, end, t.slice_bytes, worker)


cdef void prepare_take(Take* t, Launch* launch) noexcept nogil:
    launch.task = <Task>take_part
    launch.tasks = t.tasks = task_count(launch, t.outer * t.count, 4 + 8 * t.slice_bytes // CACHE_LINE)


cdef struct Iota:
    int64_t* out
    Int count
    const Int* instead  # sizes to write in place of 0, 1, 2...
    Int tasks  # derived


cdef void count_up(const Iota* iota, Int index, Worker* worker) noexcept nogil:
    cdef const Int* instead = iota.instead
    cdef int64_t* out = iota.out
    cdef Int i
    for i in range(share(iota.count, index, iota.tasks), share(iota.count, index + 1, iota.tasks)):
        out[i] = instead[i] if instead else i


cdef void prepare_iota(Iota* iota, Launch* launch) noexcept nogil:
    launch.task = <Task>count_up
    launch.tasks = iota.tasks = task_count(launch, iota.count, 1)


KERNELS = {"Take": <size_t>prepare_take, "Iota": <size_t>prepare_iota}
