"""A thread that waits for others fetches the weights that it will read next, so that memory does not idle meanwhile."""
from ..simd.simd cimport prefetch
from .cpu_info cimport l2_bytes
from .kernel cimport CACHE_LINE, Int, Launch, SharedPanels, share
from .processor cimport relax

cdef enum:
    LINES_PER_POLL = 2  # eight at a time keep only two thirds of the gain


cdef struct ReadAhead:
    const char* next
    Int remaining  # bytes


cdef inline ReadAhead share_of_weights(const Launch* launch, Int me, Int threads) noexcept nogil:
    """The start of what this thread's own tasks will read."""
    cdef Int workers = min(threads, launch.tasks) if launch else 0
    if me >= workers:
        return ReadAhead(NULL, 0)
    cdef SharedPanels panels = launch.weights
    cdef Int first = share(panels.count, share(launch.tasks, me, workers), launch.tasks)
    cdef Int end = share(panels.count, share(launch.tasks, me + 1, workers), launch.tasks)
    return ReadAhead(panels.address[0] + first * panels.size, min((end - first) * panels.size, l2_bytes // 4))


cdef inline void wait_a_moment(ReadAhead* ahead) noexcept nogil:
    cdef Int line, step = LINES_PER_POLL * CACHE_LINE
    if ahead.remaining < step:
        relax()
        return
    for line in range(LINES_PER_POLL):
        prefetch(ahead.next + line * CACHE_LINE)
    ahead[0] = ReadAhead(ahead.next + step, ahead.remaining - step)
