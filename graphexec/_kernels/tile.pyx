"""The GEMM tile: broadcast 32 bits of A, load vectors of B, accumulate in registers. It owns its ragged edge.

A paired tile uses Winograd's inner-product identity on two words of every three:

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last two terms are summed once for each row and column. That trades a multiply-add for two additions, which is
worth up to 1.5x on CPUs whose adders have pipes of their own. In integers it is exact.
"""
from libc.stdint cimport uint16_t

from .simd cimport (
    LANES, add16, add32, as_bits, dot16, from_bits, in_register, larger, load, load_bfloat16, load_float16, load_upto,
    madd, prefetch, smaller, splat, store_upto, to_float, vf, zeros,
)

ctypedef vf Sums[PLAIN_ROWS][VECTORS]


cdef inline bint is_integer(Arithmetic arithmetic) noexcept nogil:
    return arithmetic == SHORTS or arithmetic == PAIRED_SHORTS


cdef inline vf multiply_add(Arithmetic arithmetic, vf a, vf b, vf c) noexcept nogil:
    return from_bits(dot16(as_bits(a), as_bits(b), as_bits(c))) if is_integer(arithmetic) else madd(a, b, c)


cdef inline vf add(Arithmetic arithmetic, vf a, vf b) noexcept nogil:
    return from_bits(add16(as_bits(a), as_bits(b))) if is_integer(arithmetic) else a + b


cdef inline vf load_b(Arithmetic arithmetic, const char* word, int j) noexcept nogil:
    if arithmetic == BFLOATS:
        return load_bfloat16(<const uint16_t*>word + j * LANES)
    if arithmetic == HALVES:
        return load_float16(<const uint16_t*>word + j * LANES)
    return in_register(load(<const float*>word + j * LANES))


cdef inline void add_word(
    Sums sums, Arithmetic arithmetic, int rows, int vectors, const float* a, Int a_stride, const char* b, int first
) noexcept nogil:
    cdef vf columns[VECTORS]
    cdef vf row
    cdef int i, j
    for j in range(vectors):
        columns[j] = load_b(arithmetic, b, j)
    for i in range(rows):
        row = in_register(splat(a[i * a_stride]))
        for j in range(vectors):
            sums[first + i][j] = multiply_add(arithmetic, row, columns[j], sums[first + i][j])


cdef inline void accumulate_directly(Sums sums, const Tile* t, Arithmetic arithmetic, int rows, int vectors) noexcept nogil:
    # A low tile has too few sums to hide their latency, so successive words go to different sets of them.
    cdef int i, j, way, ways = min(PLAIN_ROWS // rows, 4)
    cdef Int _, a_stride = t.a_stride, ahead_stride = t.ahead_stride
    cdef Int b_stride = t.b_stride if arithmetic == FLOATS else PANEL * (4 if arithmetic == SHORTS else 2)
    cdef const float* a = t.a
    cdef const char* b = t.b
    cdef const char* ahead = t.ahead
    for i in range(rows * ways):
        for j in range(vectors):
            sums[i][j] = zeros()
    for _ in range(t.words // ways):
        for way in range(ways):
            prefetch(ahead)
            add_word(sums, arithmetic, rows, vectors, a, a_stride, b, way * rows)
            a, b, ahead = a + 1, b + b_stride, ahead + ahead_stride
    for _ in range(t.words % ways):
        add_word(sums, arithmetic, rows, vectors, a, a_stride, b, 0)
        a, b = a + 1, b + b_stride
    for way in range(1, ways):
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = add_sums(arithmetic, sums[i][j], sums[way * rows + i][j])


cdef inline vf add_sums(Arithmetic arithmetic, vf a, vf b) noexcept nogil:
    return from_bits(add32(as_bits(a), as_bits(b))) if is_integer(arithmetic) else a + b


cdef inline void accumulate_in_pairs(Sums sums, const Tile* t, Arithmetic arithmetic, int rows, int vectors) noexcept nogil:
    cdef vf b0[VECTORS]
    cdef vf b1[VECTORS]
    cdef vf a0, a1
    cdef int i, j
    cdef Int a_stride = t.a_stride, ahead_stride = t.ahead_stride
    cdef const float* a = t.a
    cdef const float* end = a + t.words
    cdef const char* b = t.b
    cdef const char* ahead = t.ahead
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = add_sums(arithmetic, splat(t.a_terms[i]), load(t.b_scales + PANEL + j * LANES))
    while a < end:
        for i in range(3):
            prefetch(ahead)
            ahead += ahead_stride
        for j in range(vectors):
            b0[j], b1[j] = load_b(arithmetic, b, j), load_b(arithmetic, b + 4 * PANEL, j)
        for i in range(rows):
            a0, a1 = in_register(splat(a[i * a_stride])), in_register(splat(a[i * a_stride + 1]))
            for j in range(vectors):
                sums[i][j] = multiply_add(arithmetic, add(arithmetic, a0, b1[j]), add(arithmetic, a1, b0[j]), sums[i][j])
        add_word(sums, arithmetic, rows, vectors, a + 2, a_stride, b + 8 * PANEL, 0)
        a, b = a + 3, b + 12 * PANEL


cdef inline void finish(Sums sums, const Tile* t, Arithmetic arithmetic, int rows, int vectors) noexcept nogil:
    cdef Int counts[VECTORS]
    cdef Int out_stride = t.out_stride
    cdef float* out = t.out
    cdef int i, j
    for j in range(vectors):
        counts[j] = LANES if j < vectors - 1 else t.columns - j * LANES
    if arithmetic >= PAIRED_FLOATS:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = to_float(as_bits(sums[i][j])) if is_integer(arithmetic) else sums[i][j]
                sums[i][j] = sums[i][j] * load(t.b_scales + j * LANES) * splat(t.a_scales[i])
    elif t.b_scales:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = sums[i][j] * load(t.b_scales + j * LANES)
    if t.sums:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = sums[i][j] + load(t.sums + i * PANEL + j * LANES)
    if t.scale:
        for j in range(vectors):
            for i in range(rows):
                sums[i][j] = sums[i][j] * load_upto(t.scale + j * LANES, counts[j])
    if t.bias:
        for j in range(vectors):
            for i in range(rows):
                sums[i][j] = sums[i][j] + load_upto(t.bias + j * LANES, counts[j])
    if t.residual:
        for j in range(vectors):
            for i in range(rows):
                sums[i][j] = sums[i][j] + load_upto(t.residual + i * t.residual_stride + j * LANES, counts[j])
    if t.clamps:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = smaller(splat(t.high), larger(splat(t.low), sums[i][j]))
    for j in range(vectors):
        for i in range(rows):
            store_upto(out + i * out_stride + j * LANES, sums[i][j], counts[j])


cdef inline void fixed_tile(const Tile* t, Arithmetic arithmetic, int rows, int vectors) noexcept nogil:
    cdef Sums sums
    if rows > (PLAIN_ROWS if arithmetic < PAIRED_FLOATS else SCALED_ROWS):
        return
    if arithmetic == PAIRED_FLOATS or arithmetic == PAIRED_SHORTS:
        accumulate_in_pairs(sums, t, arithmetic, rows, vectors)
    else:
        accumulate_directly(sums, t, arithmetic, rows, vectors)
    finish(sums, t, arithmetic, rows, vectors)


# Each of the three arguments becomes a constant in turn, so that every loop above unrolls into registers.

cdef inline void tile_of_height(const Tile* t, Arithmetic arithmetic, int rows) noexcept nogil:
    if t.columns > (VECTORS - 1) * LANES:
        fixed_tile(t, arithmetic, rows, VECTORS)
    elif t.columns > LANES:  # a tile has two or three vectors
        fixed_tile(t, arithmetic, rows, 2)
    else:
        fixed_tile(t, arithmetic, rows, 1)


cdef inline void tile_of_arithmetic(const Tile* t, Arithmetic arithmetic, Int rows) noexcept nogil:
    if rows == 8:
        tile_of_height(t, arithmetic, 8)
    elif rows == 7:
        tile_of_height(t, arithmetic, 7)
    elif rows == 6:
        tile_of_height(t, arithmetic, 6)
    elif rows == 5:
        tile_of_height(t, arithmetic, 5)
    elif rows == 4:
        tile_of_height(t, arithmetic, 4)
    elif rows == 3:
        tile_of_height(t, arithmetic, 3)
    elif rows == 2:
        tile_of_height(t, arithmetic, 2)
    else:
        tile_of_height(t, arithmetic, 1)


cdef void run_tile(const Tile* tile, Arithmetic arithmetic, Int rows) noexcept nogil:
    if arithmetic == FLOATS:
        tile_of_arithmetic(tile, FLOATS, rows)
    elif arithmetic == BFLOATS:
        tile_of_arithmetic(tile, BFLOATS, rows)
    elif arithmetic == HALVES:
        tile_of_arithmetic(tile, HALVES, rows)
    elif arithmetic == PAIRED_FLOATS:
        tile_of_arithmetic(tile, PAIRED_FLOATS, rows)
    elif arithmetic == SHORTS:
        tile_of_arithmetic(tile, SHORTS, rows)
    else:
        tile_of_arithmetic(tile, PAIRED_SHORTS, rows)
