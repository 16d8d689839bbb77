"""Enqueues a table of OpenCL launches in one call. It is given the driver's functions, so it links to nothing."""
from libc.stdint cimport int32_t, int64_t, uint32_t

ctypedef int32_t (*SetArgument)(void* kernel, uint32_t index, size_t size, const void* value) noexcept nogil
ctypedef int32_t (*Launch)(
    void* queue, void* kernel, uint32_t rank, const size_t* offset, const size_t* total, const size_t* threads,
    uint32_t waits, const void* wait_list, void* event,
) noexcept nogil


def enqueue(size_t set_argument, size_t launch, size_t queue, const int64_t[::1] words, int64_t[::1] events=None):
    """Returns OpenCL's status.

    words: for each launch its kernel, threads in a group, groups and count of arguments; then the arguments
    events: receives an event for each launch that has work
    """
    cdef Py_ssize_t at = 0, number = 0, argument
    cdef size_t threads, total
    cdef int32_t status = 0
    cdef void* kernel
    cdef int64_t* event = NULL if events is None else &events[0]
    with nogil:
        while at < words.shape[0] and not status:
            kernel, threads, total = <void*>words[at], words[at + 1], words[at + 1] * words[at + 2]
            for argument in range(words[at + 3]):
                status = status or (<SetArgument>set_argument)(kernel, argument, 8, &words[at + 4 + argument])
            if total and not status:
                status = (<Launch>launch)(
                    <void*>queue, kernel, 1, NULL, &total, &threads, 0, NULL, event + number if event else NULL
                )
            at, number = at + 4 + words[at + 3], number + 1
    return status
