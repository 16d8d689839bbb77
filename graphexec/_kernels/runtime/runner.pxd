from .frame cimport Frame
from .kernel cimport Int
from .memory cimport Recycler


cdef class Runner:
    cdef tuple input_names, input_dtypes, output_names
    cdef object front, plans
    cdef Int threads
    cdef list frames
    cdef Recycler recycler

    cpdef list execute(self, inputs, into=*, scratchpad=*, times=*)
    cdef list checked(self, inputs)
    cdef Frame frame_for(self, list arrays, bint waits)
    cdef list new_outputs(self, Frame frame)
    cdef list given_outputs(self, Frame frame, into)
