"""Evaluates a plan's guards, sizes, strides and offsets for the shapes of one call."""
from libc.string cimport memcpy

from .system cimport add_overflows, multiply_overflows

import numpy as np

from graphexec.errors import OutOfMemoryError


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
        cdef Int row, opcode, left, right, filled = 0
        cdef Int* result
        cdef tuple shape
        cdef bint overflow = False
        memcpy(registers, &self.initial[0], self.initial.shape[0] * sizeof(Int))
        for shape in shapes:
            if filled + 1 + len(shape) > self.key_length:
                return False
            registers[filled] = len(shape)
            for row in range(len(shape)):
                registers[filled + 1 + row] = shape[row]
            filled += 1 + len(shape)
        if filled != self.key_length:
            return False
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
            elif not (
                left == right if opcode == REQUIRE_EQUAL else
                left != right if opcode == REQUIRE_UNEQUAL else left >= right
            ):
                return False
            if overflow:
                raise OutOfMemoryError("a tensor's size does not fit in 64 bits")
        return True
