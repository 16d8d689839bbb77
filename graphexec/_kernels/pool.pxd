from .kernel cimport Fault, Int, Launch

cdef enum:
    MOST_THREADS = 256

ctypedef bint (*Poll)(void* context) noexcept nogil


cdef struct Caller:  # one run's use of the pool
    Int threads
    char* scratch
    Int scratch_stride
    Fault fault
    Poll should_stop  # if there is one, it is asked a few times a second
    void* context
    Int stopped
    Int next_poll
    Int owns_pool


cdef void run_step(Caller* caller, const Launch* launch, const void* arguments) noexcept nogil
cdef void leave_pool(Caller* caller) noexcept nogil
