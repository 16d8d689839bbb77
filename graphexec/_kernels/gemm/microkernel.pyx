"""The microkernel: broadcast 32 bits of A, load vectors of B, accumulate in registers. It owns its ragged edge.

A paired one uses Winograd's inner-product identity on the first two vectors of each chunk of words:

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last two terms are summed once for each row and column. That trades a multiply-add for two additions, which is
worth up to 1.5x on CPUs whose adders have pipes of their own. In integers it is exact.
"""
from libc.stdint cimport uint16_t

from ..runtime.kernel cimport CACHE_LINE, Unrolled, ceil_div
from ..simd.claim cimport claim_floats
from ..simd.simd cimport (
    accumulate, accumulate_splat, add16, add32, as_bits, dot16, from_bits, in_register, larger, load, load_bfloat16,
    load_float16, load_upto, opaque, prefetch, prefetch_near, smaller, splat, store, store_upto, to_float, vf, zeros,
)

cdef extern from "bfloat16.h" nogil:
    vf dot_bfloat16(vf a, vf b, vf c)

cdef enum:
    WORD_BYTES = 4 * PANEL  # of B

ctypedef vf Sums[PLAIN_ROWS][VECTORS]


cdef inline bint is_integer(Arithmetic arithmetic) noexcept nogil:
    return arithmetic == SHORTS or arithmetic == PAIRED_SHORTS


cdef inline vf multiply_add(Arithmetic arithmetic, vf a, vf b, vf c) noexcept nogil:
    if arithmetic == BFLOAT_WORDS:
        return dot_bfloat16(a, b, c)
    return dot16(a, b, c) if is_integer(arithmetic) else accumulate(a, b, c)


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
    cdef Unrolled i, j
    for j in range(vectors):
        columns[j] = load_b(arithmetic, b, j)
    for i in range(rows):
        row = splat(a[i * a_stride])
        for j in range(vectors):
            if is_integer(arithmetic) or arithmetic == BFLOAT_WORDS:
                sums[first + i][j] = multiply_add(arithmetic, row, columns[j], sums[first + i][j])
            else:
                sums[first + i][j] = accumulate_splat(row, columns[j], sums[first + i][j])


cdef inline void accumulate_directly(
    Sums sums, const Tile* t, Int first, const char* ahead, Arithmetic arithmetic, int rows, int vectors
) noexcept nogil:
    # A low tile has too few sums to hide their latency, so successive words go to different sets of them.
    cdef int ways = min(PLAIN_ROWS // rows, 4)
    cdef Unrolled i, j, way
    cdef Int _, a_stride = t.a_stride, ahead_stride = t.ahead_stride
    cdef Int b_stride = t.b_stride if arithmetic == FLOATS else WORD_BYTES if arithmetic == BFLOAT_WORDS else 2 * PANEL
    cdef const float* a = t.a + first * t.a_stride
    cdef const char* b = t.b
    for i in range(rows * ways):
        for j in range(vectors):
            sums[i][j] = zeros()
    cdef Int rounds = 0 if ways > 1 and t.in_order else t.words // ways
    for _ in range(rounds):
        for way in range(ways):
            prefetch(ahead)
            add_word(sums, arithmetic, rows, vectors, a, a_stride, b, way * rows)
            a, b, ahead = a + 1, b + b_stride, ahead + ahead_stride
    for _ in range(t.words - rounds * ways):
        prefetch(ahead)
        add_word(sums, arithmetic, rows, vectors, a, a_stride, b, 0)
        a, b, ahead = a + 1, b + b_stride, ahead + ahead_stride
    for way in range(1, ways):
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = sums[i][j] + sums[way * rows + i][j]


cdef inline void add_pair(
    Sums sums, Arithmetic arithmetic, int rows, int vectors, const float* a, const char* b, bint and_third
) noexcept nogil:
    """The third word's multiply-adds go between the pair's, to keep both kinds of pipe fed.

    Every row adds its third word first, so that equal rows give equal results.
    """
    cdef vf b0[VECTORS]
    cdef vf b1[VECTORS]
    cdef vf b2[VECTORS]
    cdef vf a0, a1, left, right
    cdef bint interleaves = and_third and (rows + 3) * vectors + 5 <= REGISTERS
    cdef Unrolled i, j
    if and_third and not interleaves:
        add_word(sums, arithmetic, rows, vectors, a + 2 * LANES, CHUNK, b + 2 * LANES * WORD_BYTES, 0)
    for j in range(vectors):
        b0[j], b1[j] = load_b(arithmetic, b, j), load_b(arithmetic, b + LANES * WORD_BYTES, j)
        if interleaves:
            b2[j] = load_b(arithmetic, b + 2 * LANES * WORD_BYTES, j)
    for i in range(rows):
        a0, a1 = splat(a[i * CHUNK]), splat(a[i * CHUNK + LANES])
        for j in range(vectors):
            left, right = add(arithmetic, a0, b1[j]), add(arithmetic, a1, b0[j])
            if interleaves:
                sums[i][j] = multiply_add(arithmetic, splat(a[i * CHUNK + 2 * LANES]), b2[j], sums[i][j])
            sums[i][j] = multiply_add(arithmetic, left, right, sums[i][j])


cdef inline void accumulate_scaled(
    Sums sums, const Tile* t, Int first, const char* ahead, Arithmetic arithmetic, int rows, int vectors
) noexcept nogil:
    cdef Unrolled i, j
    cdef Int words = t.words, step = t.ahead_stride
    cdef const float* a = t.a + first * t.a_stride
    cdef const float* end
    cdef const float* following
    cdef const char* b = t.b
    cdef vf row, column
    cdef bint pairs = arithmetic == PAIRED_SHORTS or (arithmetic == PAIRED_FLOATS and t.a_terms != NULL)
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = zeros()
            if pairs:
                row, column = splat(t.a_terms[first + i]), load(t.b_scales + PANEL + j * LANES)
                sums[i][j] = (
                    row + column if arithmetic == PAIRED_FLOATS else from_bits(add32(as_bits(row), as_bits(column)))
                )
    while pairs and words >= CHUNK:
        end = <const float*>opaque(a + LANES)
        # A chunk's first step touches all its cache lines at once, too fast for the hardware's prefetcher.
        following = a + SCALED_ROWS * CHUNK if words > CHUNK else t.a + (first + SCALED_ROWS) * t.a_stride
        while a < end:
            prefetch(ahead)
            if 3 * step > CACHE_LINE:
                prefetch(ahead + step)
                prefetch(ahead + 2 * step)
            for i in range(ceil_div(3 * SCALED_ROWS, 16)):
                prefetch_near(following + 12 * i)
            add_pair(sums, arithmetic, rows, vectors, a, b, True)
            a, b, ahead, following = a + 1, b + WORD_BYTES, ahead + 3 * step, following + 3 * SCALED_ROWS
        a, b, words = a + SCALED_ROWS * CHUNK - LANES, b + 2 * LANES * WORD_BYTES, words - CHUNK
    if arithmetic == PAIRED_SHORTS and words >= 2 * LANES:
        end = <const float*>opaque(a + LANES)
        while a < end:
            for i in range(2):
                prefetch(ahead + i * step)
            add_pair(sums, arithmetic, rows, vectors, a, b, False)
            a, b, ahead = a + 1, b + WORD_BYTES, ahead + 2 * step
        a, b, words = a + LANES, b + LANES * WORD_BYTES, words - 2 * LANES
    while words > 0:
        end = a + min(words, <Int>CHUNK)
        while a < end:
            prefetch(ahead)
            add_word(sums, arithmetic, rows, vectors, a, CHUNK, b, 0)
            a, b, ahead = a + 1, b + WORD_BYTES, ahead + step
        a, words = a + (SCALED_ROWS - 1) * CHUNK, words - CHUNK


cdef inline void finish(
    Sums sums, const Tile* t, Int first, Arithmetic arithmetic, int rows, int vectors
) noexcept nogil:
    cdef Int counts[VECTORS]
    cdef Int out_stride = t.out_stride
    cdef float* out = t.out + first * out_stride
    cdef Unrolled i, j
    for j in range(vectors):
        counts[j] = LANES if j < vectors - 1 else t.columns - j * LANES
    if is_integer(arithmetic) and not t.a_scales:
        for i in range(rows):
            for j in range(vectors):
                store(out + i * out_stride + j * LANES, sums[i][j])
        return
    if arithmetic >= PAIRED_FLOATS:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = to_float(as_bits(sums[i][j])) if is_integer(arithmetic) else sums[i][j]
                sums[i][j] = sums[i][j] * load(t.b_scales + j * LANES) * splat(t.a_scales[first + i])
    elif t.b_scales:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = sums[i][j] * load(t.b_scales + j * LANES)
    if t.sums:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = sums[i][j] + load(t.sums + (first + i) * PANEL + j * LANES)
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
                sums[i][j] = sums[i][j] + load_upto(t.residual + (first + i) * t.residual_stride + j * LANES, counts[j])
    if t.clamps:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = smaller(splat(t.high), larger(splat(t.low), sums[i][j]))
    for j in range(vectors):
        for i in range(rows):
            store_upto(out + i * out_stride + j * LANES, sums[i][j], counts[j])


cdef inline Int full_height(Arithmetic arithmetic) noexcept nogil:
    return PLAIN_ROWS if arithmetic < PAIRED_FLOATS else SCALED_ROWS


cdef inline void fixed_tiles(
    const Tile* t, Int first, Int end, Arithmetic arithmetic, int rows, int vectors
) noexcept nogil:
    cdef Sums sums, results
    cdef Unrolled i, j
    cdef const char* ahead = t.ahead + first // full_height(arithmetic) * t.words * t.ahead_stride
    while rows <= full_height(arithmetic):
        if t.rows_ahead:
            for i in range(rows):
                claim_floats(t.out + (first + t.rows_ahead + i) * t.out_stride, vectors * LANES)
        if arithmetic >= PAIRED_FLOATS:
            accumulate_scaled(sums, t, first, ahead, arithmetic, rows, vectors)
        else:
            accumulate_directly(sums, t, first, ahead, arithmetic, rows, vectors)
        # Nothing of the epilogue may move up into the loops, which need every register.
        for i in range(rows):
            for j in range(vectors):
                results[i][j] = in_register(sums[i][j])
        t = <const Tile*>opaque(t)
        finish(results, t, first, arithmetic, rows, vectors)
        first, ahead = first + rows, ahead + t.words * t.ahead_stride
        if rows < full_height(arithmetic) or first >= end:
            break


# Each of the three arguments becomes a constant in turn, so that every loop above unrolls into registers.

cdef inline void tiles_of_height(const Tile* t, Int first, Int end, Arithmetic arithmetic, int rows) noexcept nogil:
    if t.columns > (VECTORS - 1) * LANES:
        fixed_tiles(t, first, end, arithmetic, rows, VECTORS)
    elif t.columns > LANES:  # a tile has two or three vectors
        fixed_tiles(t, first, end, arithmetic, rows, 2)
    else:
        fixed_tiles(t, first, end, arithmetic, rows, 1)


cdef inline void tiles_of_arithmetic(const Tile* t, Int first, Int end, Arithmetic arithmetic) noexcept nogil:
    cdef Int rows = min(end - first, full_height(arithmetic))
    if rows == 8:
        tiles_of_height(t, first, end, arithmetic, 8)
    elif rows == 7:
        tiles_of_height(t, first, end, arithmetic, 7)
    elif rows == 6:
        tiles_of_height(t, first, end, arithmetic, 6)
    elif rows == 5:
        tiles_of_height(t, first, end, arithmetic, 5)
    elif rows == 4:
        tiles_of_height(t, first, end, arithmetic, 4)
    elif rows == 3:
        tiles_of_height(t, first, end, arithmetic, 3)
    elif rows == 2:
        tiles_of_height(t, first, end, arithmetic, 2)
    else:
        tiles_of_height(t, first, end, arithmetic, 1)


cdef void floats_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, FLOATS)


cdef void bfloats_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, BFLOATS)


cdef void halves_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, HALVES)


cdef void bfloat_words_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, BFLOAT_WORDS)


cdef void paired_floats_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, PAIRED_FLOATS)


cdef void shorts_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, SHORTS)


cdef void paired_shorts_microkernel(const Tile* t, Int first, Int end) noexcept nogil:
    tiles_of_arithmetic(t, first, end, PAIRED_SHORTS)


ctypedef void (*Microkernel)(const Tile*, Int, Int) noexcept nogil
cdef Microkernel[7] MICROKERNELS = [
    floats_microkernel, bfloats_microkernel, halves_microkernel, bfloat_words_microkernel,
    paired_floats_microkernel, shorts_microkernel, paired_shorts_microkernel,
]


cdef void run_microkernel(const Tile* tile, Arithmetic arithmetic, Int first, Int end) noexcept nogil:
    """Rows `first` to `end`, as full tiles and then a lower one."""
    cdef Int ragged = end - (end - first) % full_height(arithmetic)
    if first < ragged:
        MICROKERNELS[<int>arithmetic](tile, first, ragged)
    if ragged < end:
        MICROKERNELS[<int>arithmetic](tile, ragged, end)
