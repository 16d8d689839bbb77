"""Concatenates the rows of several matrices, writing the result once from its start to its end."""
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport copy_bytes


cdef struct Joined:  # one of the matrices; sizes are in bytes
    const char* data
    Int row_stride
    Int row_size


cdef struct Join:
    const Joined* parts
    Int count
    Int rows
    Int row_size
    char* out
    Int tasks  # derived


cdef void join_share(const Join* j, Int index, Worker* worker) noexcept nogil:
    cdef Int total = j.rows * j.row_size, lines = ceil_div(total, CACHE_LINE)
    cdef Int at = share(lines, index, j.tasks) * CACHE_LINE
    cdef Int end = min(share(lines, index + 1, j.tasks) * CACHE_LINE, total)
    cdef Int row = at // j.row_size, start = row * j.row_size, number, stop
    cdef const Joined* part
    cdef const char* source
    while at < end:
        for number in range(j.count):
            part = j.parts + number
            stop = min(start + part.row_size, end)
            if at < stop:
                source = part.data + row * part.row_stride + at - start
                if source != j.out + at:  # a loop appends to a value where it lies
                    copy_bytes(j.out + at, source, stop - at)
                at = stop
            start += part.row_size
        row += 1


cdef void prepare_join(Join* j, Launch* launch) noexcept nogil:
    launch.task = <Task>join_share
    launch.tasks = j.tasks = task_count(launch, ceil_div(j.rows * j.row_size, CACHE_LINE), 4)


KERNELS = {"Join": <size_t>prepare_join}
