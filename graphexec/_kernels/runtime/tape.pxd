from .kernel cimport Int

cpdef enum Opcode:
    ADD
    MULTIPLY
    FLOOR_DIVIDE
    MAXIMUM
    REQUIRE_EQUAL
    REQUIRE_UNEQUAL
    REQUIRE_AT_LEAST
    # These work on doubles, whose bits a register holds.
    TO_REAL  # from an integer
    TO_INTEGER  # towards zero
    TO_FLOAT32  # the nearest
    REAL_ADD
    REAL_SUBTRACT
    REAL_MULTIPLY
    REAL_DIVIDE
    REAL_MINIMUM
    REAL_MAXIMUM
    REAL_SQRT
    REAL_FLOOR
    REAL_CEIL
    REAL_RINT
    NUMERATOR  # of the simple fraction that a float32 stands for
    DENOMINATOR


cdef class Tape:
    cdef const Int[::1] initial
    cdef const Int[:, ::1] code
    cdef readonly Int key_length

    cdef bint run(self, shapes, Int* registers) except -1
    cdef bint run_on_key(self, const Int* key, Int length, Int* registers) except -1 nogil
    cdef bint run_code(self, Int* registers) except -1 nogil
