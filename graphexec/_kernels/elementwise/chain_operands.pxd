"""How a chain's operations walk along their operands, which may be narrow floats or one number for a row."""
from libc.stdint cimport uint8_t, uint16_t

from ..runtime.kernel cimport Int
from ..simd.scalars cimport load_byte, load_narrow, store_byte, store_narrow
from ..simd.simd cimport LANES, in_register, load_upto, splat, store, store_upto, vf
from .chain cimport Operand
from .copy cimport Matrix


cdef struct Cursor:
    char* next_row
    Int row_stride
    char* at
    Int step  # bytes from one vector to the next
    Int is_bfloat16


cdef inline Cursor cursor_of(const Matrix* registers, const Operand* operand) noexcept nogil:
    cdef const Matrix* block = registers + operand.place
    return Cursor(block.data, block.row_stride, NULL, operand.itemsize * LANES, operand.is_bfloat16)


cdef inline void begin_row(Cursor* cursor, float* spare) noexcept nogil:
    """An operand that repeats one number becomes a vector in `spare`, where the cursor stays."""
    cursor.at, cursor.next_row = cursor.next_row, cursor.next_row + cursor.row_stride
    if spare and not cursor.step:
        store(spare, splat((<float*>cursor.at)[0]))
        cursor.at = <char*>spare


cdef inline void repeat(void* spare, vf numbers, Int size) noexcept nogil:
    """The same for an operation on single elements. `spare` has room for `size` bytes in whole vectors."""
    cdef Int at
    for at from 0 <= at < size by 4 * LANES:
        store(<float*>(<char*>spare + at), in_register(numbers))


cdef inline char* advance(Cursor* cursor) noexcept nogil:
    cursor.at += cursor.step
    return cursor.at - cursor.step


cdef inline vf read_float(Cursor* cursor, Int count, bint may_be_narrow) noexcept nogil:
    if may_be_narrow and cursor.step == 2 * LANES:
        return load_narrow(<uint16_t*>advance(cursor), count, cursor.is_bfloat16)
    return load_upto(<float*>advance(cursor), count)


cdef inline void write_float(Cursor* cursor, vf x, Int count, bint may_be_narrow) noexcept nogil:
    if may_be_narrow and cursor.step == 2 * LANES:
        store_narrow(<uint16_t*>advance(cursor), x, count, cursor.is_bfloat16)
    else:
        store_upto(<float*>advance(cursor), x, count)


cdef inline vf read_byte(Cursor* cursor, Int count, bint is_signed) noexcept nogil:
    return load_byte(<uint8_t*>advance(cursor), count, is_signed)


cdef inline void write_byte(Cursor* cursor, vf x, Int count, bint is_signed) noexcept nogil:
    store_byte(<uint8_t*>advance(cursor), x, count, is_signed)
