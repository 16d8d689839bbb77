from .kernel cimport Int, Launch
from .memory cimport Block
from .tape cimport Tape
from .thread_pool cimport Caller

# What a patched word is relative to. The inputs and then the outputs follow TENSORS.
cpdef enum Base:
    NUMBER
    ARGUMENTS
    ARENA
    TENSORS


cdef class Program:
    cdef Tape tape
    cdef const Int[::1] words
    cdef const Int[:, ::1] size_patches, address_patches, steps
    cdef const Int[::1] output_registers
    cdef tuple output_dtypes
    cdef Int arena_register, misfit_register, tensor_count
    cdef object host
    cdef readonly object plan
    cdef public Int last_use


cdef class Frame:
    cdef Program program  # what is bound, for the shapes at the start of `registers`
    cdef Block tables, arena
    cdef Int* registers
    cdef Int* words
    cdef Int* bases
    cdef Launch* launches
    cdef Int threads, scratch_stride, arena_bytes, callers_mode
    cdef readonly bint suits
    cdef object error

    cdef bint holds(self, list arrays) noexcept
    cpdef Frame bind(self, Program program, shapes)
    cdef bint rebind(self, const Int* key, Int length) except -1 nogil
    cdef void make_tables(self, Program program) except *
    cdef void prepare_steps(self, Program program) noexcept nogil
    cdef char* own_arena(self) except? NULL
    cdef int run(self, char* arena, Int* times) except -1 nogil
    cdef int fail(self, Int step) except -1 with gil
    cdef Int run_steps(self, Caller* caller, Int* times) noexcept nogil
    cdef bint run_on_host(self, Int step) noexcept
