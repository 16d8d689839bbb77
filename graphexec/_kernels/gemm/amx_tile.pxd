"""The AMX microkernel: up to 32 rows of a panel, in steps of 16 words.

Registers 0 to 3 hold the sums, 4 and 5 the upper and lower rows of A, and 6 and 7 the left and right columns of B.
They are not renamed, so each is loaded just before its first use, when the one before it has been free for longest.
"""
from libc.stdint cimport uint8_t

from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES


cdef extern from "simd.h" nogil:
    enum:
        HAS_AMX  # without one, nothing below may be reached

    void matrices_begin()
    void matrix_zero(int)
    void matrix_load(int, const void*, Int stride)
    void matrix_stream(int, const void*, Int stride)  # a load that need not stay in L1
    void matrix_store(int, void*, Int stride)
    void matrix_dot_bfloat16(int sums, int a, int b)
    # Bytes, with those of a and of b signed or unsigned.
    void matrix_dot_ss(int sums, int a, int b)
    void matrix_dot_su(int sums, int a, int b)
    void matrix_dot_us(int sums, int a, int b)
    void matrix_dot_uu(int sums, int a, int b)

cdef enum:
    SIDE = 16  # a register's rows, and the words in each
    ROW_BYTES = 4 * SIDE


cdef inline void clear_sums() noexcept nogil:
    matrix_zero(0)
    matrix_zero(1)
    matrix_zero(2)
    matrix_zero(3)


cdef inline void load_sums(const float* sums, Int stride, bint tall) noexcept nogil:
    matrix_load(0, sums, 4 * stride)
    matrix_load(1, sums + LANES, 4 * stride)
    if tall:
        matrix_load(2, sums + SIDE * stride, 4 * stride)
        matrix_load(3, sums + SIDE * stride + LANES, 4 * stride)


cdef inline void store_sums(float* sums, Int stride, bint tall) noexcept nogil:
    matrix_store(0, sums, 4 * stride)
    matrix_store(1, sums + LANES, 4 * stride)
    if tall:
        matrix_store(2, sums + SIDE * stride, 4 * stride)
        matrix_store(3, sums + SIDE * stride + LANES, 4 * stride)


cdef inline void add_bytes(const uint8_t* a, Int a_stride, const float* b, bint tall) noexcept nogil:
    matrix_load(4, a, a_stride)
    matrix_load(6, b, 2 * ROW_BYTES)
    matrix_dot_us(0, 4, 6)
    matrix_load(7, b + SIDE, 2 * ROW_BYTES)
    matrix_dot_us(1, 4, 7)
    if tall:
        matrix_load(5, a + SIDE * a_stride, a_stride)
        matrix_dot_us(2, 5, 6)
        matrix_dot_us(3, 5, 7)


cdef inline void add_shorts(const float* a, const float* b) noexcept nogil:
    """Sixteen rows and columns, as high bytes and then low ones. The three sums are worth 2**16, 2**8 and 1."""
    matrix_load(4, a, ROW_BYTES)
    matrix_load(6, b, 2 * ROW_BYTES)
    matrix_dot_ss(0, 4, 6)
    matrix_load(7, b + 2 * SIDE * SIDE, 2 * ROW_BYTES)
    matrix_dot_su(1, 4, 7)
    matrix_load(5, a + SIDE * SIDE, ROW_BYTES)
    matrix_dot_us(1, 5, 6)
    matrix_dot_uu(2, 5, 7)


cdef inline void store_short_sums(float* sums) noexcept nogil:
    matrix_store(0, sums, ROW_BYTES)
    matrix_store(1, sums + SIDE * SIDE, ROW_BYTES)
    matrix_store(2, sums + 2 * SIDE * SIDE, ROW_BYTES)


cdef inline void load_columns(const float* b) noexcept nogil:
    matrix_load(6, b, 2 * ROW_BYTES)
    matrix_load(7, b + SIDE, 2 * ROW_BYTES)


cdef inline void add_with_rows(const float* a, Int lower, bint tall) noexcept nogil:
    """New rows of bfloat16, times the columns that are loaded."""
    matrix_stream(4, a, ROW_BYTES)
    matrix_dot_bfloat16(0, 4, 6)
    matrix_dot_bfloat16(1, 4, 7)
    if tall:
        matrix_stream(5, a + lower, ROW_BYTES)
        matrix_dot_bfloat16(2, 5, 6)
        matrix_dot_bfloat16(3, 5, 7)


cdef inline void add_with_columns(const float* b, bint tall) noexcept nogil:
    """The rows that are loaded, times new columns of bfloat16."""
    matrix_load(6, b, 2 * ROW_BYTES)
    matrix_dot_bfloat16(0, 4, 6)
    if tall:
        matrix_dot_bfloat16(2, 5, 6)
    matrix_load(7, b + SIDE, 2 * ROW_BYTES)
    matrix_dot_bfloat16(1, 4, 7)
    if tall:
        matrix_dot_bfloat16(3, 5, 7)
