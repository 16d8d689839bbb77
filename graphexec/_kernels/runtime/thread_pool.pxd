from .kernel cimport Int, Launch

cpdef enum Limit:
    MOST_THREADS = 256
    MOST_SIDE_BY_SIDE = 16  # steps in a phase

ctypedef bint (*Poll)(void* context) noexcept nogil


cdef struct Caller:  # one run's use of the pool
    Int threads
    char* scratch
    Int scratch_stride
    Poll should_stop  # if there is one, it is asked a few times a second
    void* context
    Int stopped
    Int next_poll
    Int owns_pool


cdef void run_phase(Caller* caller, Launch* launches, Int count) noexcept nogil
cdef void leave_pool(Caller* caller) noexcept nogil
