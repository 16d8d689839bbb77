"""The contract between a kernel and the executor.

A kernel is an argument struct and a `prepare` function, listed by the struct's name in its module's KERNELS.
`prepare` runs when sizes change. It may fill derived fields, but not look at tensors or their addresses. It
says how many tasks there are; they run in any order on any thread, allocate nothing and never wait. How work is
split may depend on the thread count. The order in which anything is summed may not.

Python fills a struct by field name (cpu/arguments.py), so each field is an Int, a double, a pointer, or
another such struct, one to a line. Fields that Python leaves out are zero.
"""
from libc.stdint cimport int64_t

from .processor cimport atomic_replace

ctypedef int64_t Int
# The variable of a loop over an array of vectors. Unless such loops unroll early, GCC leaves the array in memory.
ctypedef int Unrolled

cdef enum:
    CACHE_LINE = 64
    # Handing a task to another core costs about a microsecond, so a task should last a few.
    LEAST_TASK_CYCLES = 6000
    MOST_TASK_CYCLES = 200_000_000  # Ctrl-C is noticed between tasks
    TASKS_PER_THREAD = 8  # enough for stealing to even out a slow core


cdef struct Fault:
    Int raised
    Int index
    Int length


cdef struct Worker:
    char* scratch  # this thread's own, aligned to a cache line
    Int holds  # a kernel's note of what its last task left in scratch; -1 at the start of a step
    Fault* fault


ctypedef void (*Task)(const void* arguments, Int index, Worker* worker) noexcept nogil


cdef struct SharedPanels:  # of packed weights
    const char** address  # the argument that will hold it
    Int count
    Int size  # of each, in bytes


cdef struct Launch:
    Int threads  # given
    const void* arguments  # given
    Task task
    Int tasks
    Int wave  # if not 0, tasks run this many at a time, and each wave sees what those before it wrote
    Int scratch  # bytes for each worker
    Int flushes  # whether denormals may count as zero
    SharedPanels weights  # if the tasks share some evenly and in order
    Launch* next_with_weights  # given afterwards
    Fault fault  # what its tasks have reported


ctypedef void (*Prepare)(void* arguments, Launch* launch) noexcept nogil


cdef inline Int ceil_div(Int a, Int b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Int round_up(Int a, Int multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Int task_count(const Launch* launch, Int units, Int cycles_per_unit) noexcept nogil:
    """Into how many tasks to split `units` of work."""
    cdef Int worthwhile = <Int>min(<double>units * cycles_per_unit / <Int>LEAST_TASK_CYCLES, 1e9)
    cdef Int fewest = worthwhile * LEAST_TASK_CYCLES // MOST_TASK_CYCLES
    cdef Int tasks = min(worthwhile, max(launch.threads * TASKS_PER_THREAD, fewest))
    if tasks > launch.threads:
        tasks -= tasks % launch.threads
    return min(units, max(tasks, 1))


cdef inline Int share(Int units, Int index, Int parts) noexcept nogil:
    """Where part `index` begins when `units` are split evenly."""
    return units * index // parts


cdef inline Int offset_of(Int index, Int rank, const Int* shape, const Int* strides) noexcept nogil:
    """The offset of the element whose row-major position in `shape` is `index`."""
    cdef Int axis, offset = 0
    for axis in range(rank - 1, 0, -1):
        offset += index % shape[axis] * strides[axis]
        index //= shape[axis]
    return offset + index * strides[0] if rank else 0


cdef inline void report_bad_index(Worker* worker, Int index, Int length) noexcept nogil:
    """Stop the run after this step. Python raises an error that names the node."""
    cdef Fault* fault = worker.fault
    if atomic_replace(&fault.raised, 0, 1):
        fault.index, fault.length = index, length
