"""The microkernel for uint8 times int8.

A shallow product spends as long on its epilogue as on multiplying, but on other pipes. So a tile leaves its sums in L1,
and where there are registers to spare, the next finishes a row of them after every two of its own words.

Zero points cost nothing in the loop, since

    sum (a - a_zero) * (b - b_zero) = sum a * b - a_zero * sum (b - b_zero) - b_zero * sum a

and the last two terms are made once for each column and row.
"""
from ..gemm.amx_tile cimport HAS_AMX, SIDE, add_bytes, load_sums, matrices_begin, store_sums
from ..gemm.microkernel cimport PANEL, PLAIN_ROWS, REGISTERS, VECTORS
from ..runtime.kernel cimport CACHE_LINE, Unrolled, ceil_div, round_up
from ..simd.simd cimport (
    HAS_INT8_DOTS, LANES, add16, add_shorts, as_bits, byte_pairs, dot8, from_bits, lane_totals, load_padded, load_upto,
    multiply32, prefetch, splat_int, subtract32, vf, vi,
)
from .int8_epilogue cimport (
    INT8, INT8_WITH_RESIDUAL, INTEGERS, REALS, REALS_WITH_RESIDUAL, Ending, finish_vector, move_down,
)
from .int8_pack cimport note_zeros, order_of, plain_column


cdef extern from "simd.h":
    enum:
        INT8_ROWS

cdef enum:
    COLUMNS = 4  # of an unpacked B, at once

ctypedef vi Sums[INT8_ROWS][VECTORS]


cdef struct Progress:  # down a panel
    Int row
    const char* ahead
    Int ahead_stride
    vi* sums  # the last tile's, VECTORS to a row
    Int waiting  # how many of its rows are yet to be finished


cdef inline void finish_row(Epilogue* epilogue, Ending ending, const vi* sums, Int columns) noexcept nogil:
    cdef int j
    for j in range(VECTORS):
        if j * LANES < columns:
            finish_vector(epilogue, ending, sums[j], j, columns - j * LANES)
    move_down(epilogue, 1)


cdef inline void finish_each(Epilogue* epilogue, Ending ending, const vi* sums, Int rows, Int columns) noexcept nogil:
    cdef Epilogue own = epilogue[0]  # which no store can change
    cdef Int row
    for row in range(rows):
        finish_row(&own, ending, sums + row * VECTORS, columns)
    move_down(epilogue, rows)


cdef void finish_rows(Epilogue* epilogue, const vi* sums, Int rows, Int columns) noexcept nogil:
    if epilogue.ending == INT8 and columns == PANEL:
        finish_each(epilogue, INT8, sums, rows, PANEL)
    elif epilogue.ending == INT8_WITH_RESIDUAL and columns == PANEL:
        finish_each(epilogue, INT8_WITH_RESIDUAL, sums, rows, PANEL)
    else:
        finish_each(epilogue, epilogue.ending, sums, rows, columns)


cdef inline vi word_of(const uint8_t* row, Int word) noexcept nogil:
    return splat_int((<const int32_t*>row)[word])


cdef inline void add_word(Sums sums, const uint8_t* a, Int a_stride, const vi* b, int rows, int vectors) noexcept nogil:
    cdef vi word
    cdef int i, j
    for i in range(rows):
        word = word_of(a + i * a_stride, 0)
        for j in range(vectors):
            sums[i][j] = dot8(word, b[j], sums[i][j])


cdef inline void subtract_row_terms(const Int8Product* p, Int row, Int rows, vi* sums) noexcept nogil:
    cdef const vi* b_zeros = <const vi*>p.panel.zeros
    cdef vi* own
    cdef Int i, j
    for i in range(rows if p.a_sums else 0):
        own = sums + i * VECTORS
        for j in range(VECTORS):
            own[j] = subtract32(own[j], multiply32(b_zeros[j], splat_int(p.a_sums[row + i])))


cdef inline void run_microkernel(
    const Int8Product* product, Epilogue* epilogue, Progress* progress, Int tiles, Ending ending, int rows, int vectors
) noexcept nogil:
    """Each tile finishes what waits, unless the ending is INTEGERS: then nothing may wait."""
    cdef Int8Product p = product[0]
    cdef Progress at = progress[0]
    cdef Epilogue own = epilogue[0]
    cdef const vi* terms = <const vi*>p.panel.sums
    cdef const vi* end = <const vi*>(p.panel + 1) + p.words * VECTORS
    cdef const uint8_t* a
    cdef const vi* b
    cdef vi start[VECTORS]
    cdef Sums sums
    cdef Int _, row, early
    cdef int i, j, _word
    if rows > INT8_ROWS:
        return
    for j in range(vectors):
        start[j] = multiply32(splat_int(-p.a_zero), terms[j])
    for _ in range(tiles):
        a, b, early = p.a + at.row * p.a_stride, <const vi*>(p.panel + 1), max(at.waiting - p.words // 2, 0)
        for row in range(early if ending != INTEGERS else 0):
            finish_row(&own, ending, at.sums + row * VECTORS, PANEL)
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = start[j]
        for row in range(early, at.waiting if ending != INTEGERS else 0):
            for _word in range(2):
                prefetch(at.ahead)
                add_word(sums, a, p.a_stride, b, rows, vectors)
                a, b, at.ahead = a + 4, b + VECTORS, at.ahead + at.ahead_stride
            finish_row(&own, ending, at.sums + row * VECTORS, PANEL)
        while b < end:
            prefetch(at.ahead)
            add_word(sums, a, p.a_stride, b, rows, vectors)
            a, b, at.ahead = a + 4, b + VECTORS, at.ahead + at.ahead_stride
        for i in range(rows):
            for j in range(vectors):
                at.sums[i * VECTORS + j] = sums[i][j]
        subtract_row_terms(&p, at.row, rows, at.sums)
        at.row, at.waiting = at.row + rows, rows
    progress[0], epilogue.out, epilogue.residual = at, own.out, own.residual


cdef inline void coupled_vector(const Int8Product* p, Progress* at, int rows, Int j) noexcept nogil:
    """One vector of a tile's columns, whose words are taken in their order."""
    cdef const int32_t* order = order_of(p.panel, p.words, j)
    cdef const int32_t* words = order
    cdef const uint8_t* a = p.a + at.row * p.a_stride
    cdef const vi* b = <const vi*>(p.panel + 1) + j
    cdef const char* ahead = at.ahead
    cdef vi sums[INT8_ROWS]
    cdef vi first, second
    cdef Unrolled i
    for i in range(rows):
        sums[i] = multiply32(splat_int(-p.a_zero), (<const vi*>p.panel.sums)[j])
    while words < order + order[p.words]:
        prefetch(ahead)
        for i in range(rows):
            first = byte_pairs(word_of(a + i * p.a_stride, words[0]), b[<Int>words[0] * VECTORS])
            second = byte_pairs(word_of(a + i * p.a_stride, words[1]), b[<Int>words[1] * VECTORS])
            sums[i] = add_shorts(add16(first, second), sums[i])
        words, ahead = words + 2, ahead + at.ahead_stride
    while words < order + p.words:
        prefetch(ahead)
        for i in range(rows):
            sums[i] = dot8(word_of(a + i * p.a_stride, words[0]), b[<Int>words[0] * VECTORS], sums[i])
        words, ahead = words + 1, ahead + at.ahead_stride // 2
    for i in range(rows):
        at.sums[i * VECTORS + j] = sums[i]
    at.ahead = ahead


cdef inline void plain_tile(const Int8Product* p, Epilogue* epilogue, Progress* at, int rows) noexcept nogil:
    cdef Int j
    if not HAS_INT8_DOTS:
        for j in range(ceil_div(p.columns, LANES)):
            coupled_vector(p, at, rows, j)
        subtract_row_terms(p, at.row, rows, at.sums)
        at.row, at.waiting = at.row + rows, rows
    elif p.columns > LANES:
        run_microkernel(p, epilogue, at, 1, INTEGERS, rows, VECTORS)
    else:
        run_microkernel(p, epilogue, at, 1, INTEGERS, rows, 1)


cdef inline void plain_tile_of_height(const Int8Product* p, Epilogue* epilogue, Progress* at, Int rows) noexcept nogil:
    if rows == 8:
        plain_tile(p, epilogue, at, 8)
    elif rows == 7:
        plain_tile(p, epilogue, at, 7)
    elif rows == 6:
        plain_tile(p, epilogue, at, 6)
    elif rows == 5:
        plain_tile(p, epilogue, at, 5)
    elif rows == 4:
        plain_tile(p, epilogue, at, 4)
    elif rows == 3:
        plain_tile(p, epilogue, at, 3)
    elif rows == 2:
        plain_tile(p, epilogue, at, 2)
    else:
        plain_tile(p, epilogue, at, 1)


cdef void plain_tiles(const Int8Product* p, Epilogue* epilogue, Progress* at, Int tiles, Int rows) noexcept nogil:
    """Of any size, with any ending."""
    cdef Int _
    for _ in range(tiles):
        if at.waiting:
            finish_rows(epilogue, at.sums, at.waiting, p.columns)
        plain_tile_of_height(p, epilogue, at, rows)


cdef inline void tall_tiles(
    const Int8Product* p, Epilogue* epilogue, Progress* at, Int tiles, Ending ending, Int rows
) noexcept nogil:
    if rows == INT8_ROWS:
        run_microkernel(p, epilogue, at, tiles, ending, INT8_ROWS, VECTORS)
    else:
        run_microkernel(p, epilogue, at, tiles, ending, INT8_ROWS - 1, VECTORS)


cdef void tiles_of_height(const Int8Product* p, Epilogue* epilogue, Progress* at, Int tiles, Int rows) noexcept nogil:
    cdef bint has_room = HAS_INT8_DOTS and REGISTERS > 16 and <int>INT8_ROWS == <int>PLAIN_ROWS  # for an epilogue
    if not has_room or p.columns < PANEL or rows < INT8_ROWS - 1 or epilogue.ending == INTEGERS:
        plain_tiles(p, epilogue, at, tiles, rows)
    elif epilogue.ending == INT8:
        tall_tiles(p, epilogue, at, tiles, INT8, rows)
    elif epilogue.ending == INT8_WITH_RESIDUAL:
        tall_tiles(p, epilogue, at, tiles, INT8_WITH_RESIDUAL, rows)
    elif epilogue.ending == REALS:
        tall_tiles(p, epilogue, at, tiles, REALS, rows)
    else:
        tall_tiles(p, epilogue, at, tiles, REALS_WITH_RESIDUAL, rows)


cdef void multiply_on_amx(const Int8Product* p, Epilogue* epilogue) noexcept nogil:
    """Tiles and steps are whole, so the last of each overlaps the one before. B is zero where a step does."""
    cdef vi sums[2 * SIDE * VECTORS]
    cdef vi last_words[SIDE * VECTORS]
    cdef vi start[VECTORS]
    cdef const vi* words = <const vi*>(p.panel + 1)
    cdef const char* ahead = p.ahead
    cdef vi* waiting = sums
    cdef const vi* b
    cdef Int step, i, word, top, rows, some, row = 0, left = 0, steps = ceil_div(p.words, SIDE)
    cdef Int lines = ceil_div(SIDE * VECTORS, ceil_div(p.rows, 2 * SIDE)), per_step = ceil_div(2 * SIDE, steps)
    for i in range(SIDE * VECTORS if p.words % SIDE else 0):
        last_words[i] = words[(p.words - SIDE) * VECTORS + i] if i // VECTORS >= SIDE - p.words % SIDE else splat_int(0)
    for i in range(VECTORS):
        start[i] = multiply32(splat_int(-p.a_zero), (<const vi*>p.panel.sums)[i])
    matrices_begin()
    while row < p.rows:
        rows = min(p.rows - row, 2 * SIDE if p.rows >= 2 * SIDE else SIDE)
        top = row + rows - round_up(rows, SIDE)
        load_sums(<const float*>start, 0, rows > SIDE)
        for step in range(steps):
            word = min(step * SIDE, p.words - SIDE)
            b = words + word * VECTORS if word == step * SIDE else <const vi*>last_words
            add_bytes(p.a + top * p.a_stride + 4 * word, p.a_stride, <const float*>b, rows > SIDE)
            for i in range(lines):
                prefetch(ahead + i * CACHE_LINE)
            ahead, some = ahead + lines * CACHE_LINE, min(left, per_step)
            if some:
                finish_rows(epilogue, waiting, some, p.columns)
                waiting, left = waiting + some * VECTORS, left - some
        store_sums(<float*>sums, PANEL, rows > SIDE)
        waiting = &sums[(row - top) * VECTORS]
        subtract_row_terms(p, row, rows, waiting)
        row, left = row + rows, rows
    finish_rows(epilogue, waiting, left, p.columns)


cdef void multiply_int8(const Int8Product* p, Epilogue* epilogue) noexcept nogil:
    cdef Int tiles = ceil_div(p.rows, INT8_ROWS), height = p.rows // tiles, taller = p.rows % tiles
    cdef vi sums[INT8_ROWS * VECTORS]
    cdef Progress at
    if HAS_AMX and p.rows >= SIDE and p.words >= SIDE:
        multiply_on_amx(p, epilogue)
        return
    at.row, at.sums, at.waiting = 0, sums, 0
    # Weights arrive from memory, so the tiles on one panel share the fetching of the next.
    at.ahead, at.ahead_stride = p.ahead, min(ceil_div(4 * PANEL, tiles), <Int>CACHE_LINE)
    if taller:
        tiles_of_height(p, epilogue, &at, taller, height + 1)
    tiles_of_height(p, epilogue, &at, tiles - taller, height)
    finish_rows(epilogue, sums, at.waiting, p.columns)


cdef inline void dot_columns(
    const Int8Product* p, Int row, const PlainInt8* b, const uint8_t* first, Int count, vf* results
) noexcept nogil:
    """A row, less its zero point, times up to COLUMNS contiguous columns. Each result is a vector to be summed."""
    cdef vi flip = splat_int(<unsigned>b.flip * 0x01010101), zero = splat_int(<unsigned>p.a_zero * 0x01010101), x, w
    cdef const float* a = <const float*>(p.a + row * p.a_stride)
    cdef const uint8_t* column
    cdef vi sums[COLUMNS]
    cdef vi terms[COLUMNS]
    cdef Int word = 0
    cdef Unrolled i
    for i in range(COLUMNS):
        sums[i] = terms[i] = splat_int(0)
    while word < p.words:
        x, column = as_bits(load_padded(a + word, p.words - word, from_bits(zero))), first + 4 * word
        for i in range(COLUMNS):
            w = as_bits(load_upto(<const float*>column, p.words - word)) ^ flip
            sums[i], terms[i] = dot8(x, w, sums[i]), dot8(zero, w, terms[i])
            column += b.column_stride if i + 1 < count else 0
        word += LANES
    for i in range(COLUMNS):
        results[i] = from_bits(subtract32(sums[i], terms[i]))


cdef void multiply_by_columns(
    Int8Product p, const PlainInt8* b, Int matrix, Int column, Epilogue* epilogue
) noexcept nogil:
    """For so few rows that packing would not pay. B's columns are contiguous, and whole words."""
    cdef const uint8_t* first = plain_column(b, matrix, column)
    cdef vi header[2 * VECTORS]
    cdef vi sums[VECTORS]
    cdef vf parts[PANEL]
    cdef Int row, j, at
    for j in range(VECTORS):
        header[j] = splat_int(0)  # dot_columns sees to the columns' sums
    note_zeros(b, matrix, column, <PanelHeader*>header)
    p.panel = <const PanelHeader*>header
    for row in range(p.rows):
        for j in range(PANEL // COLUMNS):
            at = min(j * COLUMNS, p.columns - 1)
            dot_columns(&p, row, b, first + at * b.column_stride, p.columns - at, &parts[j * COLUMNS])
        for j in range(VECTORS):
            sums[j] = subtract32(lane_totals(&parts[j * LANES]), multiply32(splat_int(p.a_zero), header[j]))
        subtract_row_terms(&p, row, 1, sums)
        finish_rows(epilogue, sums, 1, p.columns)


# On one core. Without HAS_INT8_DOTS, bytes multiply about as fast as the int16 that they are compared with.
PRODUCTS_PER_CYCLE = 512 if HAS_AMX else (8 if HAS_INT8_DOTS else 4) * LANES
