"""Evaluates a plan's guards, sizes, strides and offsets for the shapes of one call."""
from libc.math cimport ceil, fabs, floor, rint, sqrt
from libc.stdint cimport INT64_MIN
from libc.string cimport memcpy

from .processor cimport add_overflows, multiply_overflows

import numpy as np

from graphexec.errors import OutOfMemoryError

cpdef enum:
    LARGEST_FRACTION = 1 << 24  # with the largest denominator, this keeps coordinates within int64

cdef enum:
    LARGEST_DENOMINATOR = 1_000_000

cdef union Register:
    Int integer
    double real


cdef struct Fraction:
    Int numerator
    Int denominator


cdef Fraction simple_fraction(double x) noexcept nogil:
    """The first convergent that is `x` in float32, so that 0.33333334 means a third. 0 if `x` is out of range."""
    if not fabs(x) <= LARGEST_FRACTION:
        return Fraction(0, 1)
    cdef double rest = x - floor(x)
    cdef Fraction last = Fraction(<Int>floor(x), 1), earlier = Fraction(1, 0)
    cdef Int term
    while <float>(<double>last.numerator / last.denominator) != <float>x:
        if not floor(1 / rest) * last.denominator + earlier.denominator <= LARGEST_DENOMINATOR:
            break
        term = <Int>(1 / rest)
        rest = 1 / rest - term
        earlier, last = last, Fraction(
            term * last.numerator + earlier.numerator, term * last.denominator + earlier.denominator
        )
    return last


cdef double calculate_real(Int opcode, double a, double b) noexcept nogil:
    if opcode == TO_FLOAT32:
        return <float>a
    elif opcode == REAL_ADD:
        return a + b
    elif opcode == REAL_SUBTRACT:
        return a - b
    elif opcode == REAL_MULTIPLY:
        return a * b
    elif opcode == REAL_DIVIDE:
        return a / b
    elif opcode == REAL_MINIMUM:
        return a if a < b or a != a else b
    elif opcode == REAL_MAXIMUM:
        return a if a > b or a != a else b
    elif opcode == REAL_SQRT:
        return sqrt(a)
    elif opcode == REAL_FLOOR:
        return floor(a)
    return ceil(a) if opcode == REAL_CEIL else rint(a)


cpdef Int calculate(Int opcode, Int left, Int right) noexcept nogil:
    """An operation on doubles. Tracing asks here too, so its samples are what the tape will find."""
    cdef Register a, b, result
    a.integer, b.integer = left, right
    if opcode == TO_REAL:
        result.real = left
    elif opcode == TO_INTEGER:
        result.integer = <Int>a.real if fabs(a.real) < 2.0 ** 63 else INT64_MIN
    elif opcode == NUMERATOR:
        result.integer = simple_fraction(a.real).numerator
    elif opcode == DENOMINATOR:
        result.integer = simple_fraction(a.real).denominator
    else:
        result.real = calculate_real(opcode, a.real, b.real)
    return result.integer


cdef class Tape:
    """Rows of (opcode, result, left, right) over int64 registers.

    The first registers take the key: each input's rank, then its sizes.
    """

    def __init__(self, initial, code, key_length):
        self.initial, self.code, self.key_length = initial, code, key_length

    def evaluate(self, shapes):
        """The registers for inputs of these shapes, or None if a guard fails."""
        registers = np.empty(len(self.initial), np.int64)
        cdef Int[::1] view = registers
        return registers if self.run(shapes, &view[0]) else None

    cdef bint run(self, shapes, Int* registers) except -1:
        cdef Int row, filled = 0
        cdef tuple shape
        memcpy(registers, &self.initial[0], self.initial.shape[0] * sizeof(Int))
        for shape in shapes:
            if filled + 1 + len(shape) > self.key_length:
                return False
            registers[filled] = len(shape)
            for row in range(len(shape)):
                registers[filled + 1 + row] = shape[row]
            filled += 1 + len(shape)
        return filled == self.key_length and self.run_code(registers)

    cdef bint run_on_key(self, const Int* key, Int length, Int* registers) except -1 nogil:
        if length != self.key_length:
            return False
        memcpy(registers, &self.initial[0], self.initial.shape[0] * sizeof(Int))
        memcpy(registers, key, length * sizeof(Int))
        return self.run_code(registers)

    cdef bint run_code(self, Int* registers) except -1 nogil:
        cdef Int row, opcode, left, right
        cdef Int* result
        cdef bint overflow = False
        for row in range(self.code.shape[0]):
            opcode, result = self.code[row, 0], registers + self.code[row, 1]
            left, right = registers[self.code[row, 2]], registers[self.code[row, 3]]
            if opcode == ADD:
                overflow = add_overflows(left, right, result)
            elif opcode == MULTIPLY:
                overflow = multiply_overflows(left, right, result)
            elif opcode == FLOOR_DIVIDE:
                result[0] = left // right - (left % right != 0 and (left < 0) != (right < 0)) if right else left
            elif opcode == MAXIMUM:
                result[0] = max(left, right)
            elif opcode >= TO_REAL:
                result[0] = calculate(opcode, left, right)
            elif not (
                left == right if opcode == REQUIRE_EQUAL else
                left != right if opcode == REQUIRE_UNEQUAL else left >= right
            ):
                return False
            if overflow:
                with gil:
                    raise OutOfMemoryError("a tensor's size does not fit in 64 bits")
        return True
