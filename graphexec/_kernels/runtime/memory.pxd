from .kernel cimport Int


cdef class Block:
    cdef char* start
    cdef readonly Int size
    cdef void* mapping
    cdef Int mapped


cdef class Recycler:
    cdef dict spares
    cdef Int held, limit

    cdef object array(self, dtype, int rank, const Int* shape, Int size)
    cdef Block spare(self, Int size)
    cdef void take_back(self, Block block)
    cdef void keep_at_most(self, Int limit)
