from .kernel cimport Int

cpdef enum Opcode:
    ADD
    MULTIPLY
    FLOOR_DIVIDE
    MAXIMUM
    REQUIRE_EQUAL
    REQUIRE_UNEQUAL
    REQUIRE_AT_LEAST


cdef class Tape:
    cdef const Int[::1] initial
    cdef const Int[:, ::1] code
    cdef readonly Int key_length

    cdef bint run(self, shapes, Int* registers) except -1
