from .frame cimport Frame, Program
from .kernel cimport Int
from .memory cimport Recycler


cdef class Runner:
    cdef tuple input_names, input_dtypes, output_names
    cdef object front
    cdef Int threads, calls
    cdef list frames
    cdef readonly list programs
    cdef Recycler recycler

    cpdef list execute(self, inputs, into=*, scratchpad=*, times=*)
    cdef list checked(self, inputs)
    cdef Frame frame_for(self, list arrays)
    cdef bint bind_known(self, Frame frame, const Int* key, Int length) except -1
    cdef void remember(self, Program program) except *
    cdef list new_outputs(self, Frame frame)
    cdef list given_outputs(self, Frame frame, into)
