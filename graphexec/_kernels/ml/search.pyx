"""Binary search without branches, so that the searches for neighbouring elements overlap."""
from libc.stdint cimport int64_t, uint64_t

from ..runtime.kernel cimport Int, Launch, Task, Worker, report_bad_index, share, task_count

ctypedef fused Number:
    int64_t
    double


cdef struct FindKeys:
    const char* x
    Int count
    const char* keys
    Int length  # of the keys
    Int floating  # float64, not int64
    Int is_strict
    Int* out
    Int tasks  # derived


cdef inline Int position(Number x, const Number* keys, Int length) noexcept nogil:
    cdef Int half, first = 0, left = length
    if Number is int64_t:
        if length and <uint64_t>keys[length - 1] - <uint64_t>keys[0] == <uint64_t>(length - 1):  # a run needs no search
            return min(<uint64_t>x - <uint64_t>keys[0], <uint64_t>length)
    while left > 1:
        half = left >> 1
        first += half & -<Int>(keys[first + half] <= x)
        left -= half
    return first if length and keys[first] == x else length


cdef void find_part(const FindKeys* f, Int index, Worker* worker) noexcept nogil:
    cdef Int at
    for at in range(share(f.count, index, f.tasks), share(f.count, index + 1, f.tasks)):
        if f.floating:
            f.out[at] = position((<const double*>f.x)[at], <const double*>f.keys, f.length)
        else:
            f.out[at] = position((<const int64_t*>f.x)[at], <const int64_t*>f.keys, f.length)
        if f.is_strict and f.out[at] == f.length:
            report_bad_index(worker, 0, -1)


cdef void prepare_find_keys(FindKeys* f, Launch* launch) noexcept nogil:
    cdef Int levels = 1
    while f.length >> levels:
        levels += 1
    launch.task = <Task>find_part
    launch.tasks = f.tasks = task_count(launch, f.count, 3 * levels)


KERNELS = {"FindKeys": <size_t>prepare_find_keys}
