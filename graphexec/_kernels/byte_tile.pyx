"""The tile for uint8 times int8, with the tail that rescales, adds and rounds its sums.

A shallow product spends as long on the tail as on multiplying, but on other pipes. So a tile leaves its sums in L1,
and the next finishes a row of them after every two of its own words.

Zero points cost nothing in the loop, since

    sum (a - a_zero) * (b - b_zero) = sum a * b - a_zero * sum (b - b_zero) - b_zero * sum a

and the last two terms are made once for each column and row.
"""
from .kernel cimport CACHE_LINE, ceil_div
from .requantise cimport Reader, Rounder, clamp_steps, load_steps, reader_of, rounder_of, store_steps
from .simd cimport (
    LANES, as_bits, dot8, from_bits, larger, load, load_upto, madd, multiply32, prefetch, round_even,
    smaller, splat, splat_int, store_upto, subtract32, to_float, vf, vi, zeros,
)
from .tile cimport PANEL, VECTORS


cdef extern from "simd.h":
    enum:
        BYTE_ROWS

ctypedef vi Sums[BYTE_ROWS][VECTORS]


cdef enum Ending:
    INTEGERS
    REALS
    REALS_WITH_RESIDUAL
    BYTES
    BYTES_WITH_RESIDUAL


cdef struct Tail:  # what one panel's tiles share
    Ending ending
    vi start[VECTORS]
    vf scale[VECTORS]
    vf bias[VECTORS]
    Rounder rounder  # for real results, just their bounds
    Reader residual_reader
    vf own_weight
    vf residual_weight
    Rounder sum_rounder
    char* out  # strides are in bytes
    Int out_stride
    const char* residual
    Int residual_stride


cdef inline void aim_at_reals(Tail* tail, const ByteProduct* p) noexcept nogil:
    cdef const PostOps* post = p.post
    tail.ending = INTEGERS if not p.b_scales else REALS_WITH_RESIDUAL if post.residual else REALS
    tail.rounder.low, tail.rounder.high = splat(<float>post.low), splat(<float>post.high)
    tail.out, tail.out_stride = <char*>p.out, 4 * p.out_stride
    tail.residual = <const char*>(post.residual + p.row * post.residual_stride + p.column)
    tail.residual_stride = 4 * post.residual_stride


cdef inline void aim_at_bytes(Tail* tail, const ByteProduct* p) noexcept nogil:
    cdef const Requantise* r = p.bytes
    cdef int j
    tail.ending, tail.rounder = BYTES_WITH_RESIDUAL if r.residual else BYTES, rounder_of(&r.rounding)
    tail.out, tail.out_stride = <char*>r.out + p.row * r.out_stride + p.column, r.out_stride
    tail.residual = <const char*>r.residual + p.row * r.residual_stride + p.column
    tail.residual_stride = r.residual_stride
    for j in range(VECTORS):
        tail.scale[j] = tail.scale[j] / splat(<float>r.rounding.scale)
        tail.bias[j] = tail.bias[j] / splat(<float>r.rounding.scale)
    if r.residual:
        tail.residual_reader, tail.sum_rounder = reader_of(&r.residual_coding), rounder_of(&r.sum_rounding)
        tail.own_weight = splat(<float>(r.rounding.scale / r.sum_rounding.scale))
        tail.residual_weight = splat(<float>(r.residual_scale / r.sum_rounding.scale))


cdef inline void prepare_tail(Tail* tail, const ByteProduct* p) noexcept nogil:
    cdef Int j, column, count
    cdef vf scale
    for j in range(VECTORS):
        column, count = p.column + j * LANES, max(p.columns - j * LANES, 0)
        tail.start[j] = multiply32(splat_int(-p.a_zero), as_bits(load(<const float*>p.panel.sums + j * LANES)))
        scale = zeros()
        if p.b_scales:
            scale = splat(p.a_scale) * (load_upto(p.b_scales + column, count) if p.b_scale_stride else splat(p.b_scales[0]))
        tail.scale[j] = scale * load_upto(p.post.scale + column, count) if p.post.scale else scale
        tail.bias[j] = load_upto(p.post.bias + column, count) if p.post.bias else zeros()
    if p.bytes.out:
        aim_at_bytes(tail, p)
    else:
        aim_at_reals(tail, p)


cdef inline void finish_vector(const Tail* tail, Ending ending, vi sums, int j, Int count) noexcept nogil:
    cdef Int at = j * LANES * (1 if ending >= BYTES else 4)
    cdef vf other, x = madd(to_float(sums), tail.scale[j], tail.bias[j])
    if ending == INTEGERS:
        store_upto(<float*>(tail.out + at), from_bits(sums), count)
    elif ending == BYTES:
        store_steps(tail.rounder, <uint8_t*>tail.out + at, x, count)
    elif ending == BYTES_WITH_RESIDUAL:
        other = load_steps(tail.residual_reader, <const uint8_t*>tail.residual + at, count) * tail.residual_weight
        x = madd(round_even(clamp_steps(tail.rounder, x)), tail.own_weight, other)
        store_steps(tail.sum_rounder, <uint8_t*>tail.out + at, x, count)
    else:
        if ending == REALS_WITH_RESIDUAL:
            x = x + load_upto(<const float*>(tail.residual + at), count)
        store_upto(<float*>(tail.out + at), smaller(tail.rounder.high, larger(tail.rounder.low, x)), count)


cdef inline void finish_row(Tail* tail, Ending ending, const vi* sums, Int columns) noexcept nogil:
    """The next row of the result."""
    cdef int j
    for j in range(VECTORS):
        if j * LANES < columns:
            finish_vector(tail, ending, sums[j], j, columns - j * LANES)
    tail.out, tail.residual = tail.out + tail.out_stride, tail.residual + tail.residual_stride


cdef inline void finish_each(Tail* tail, Ending ending, const vi* sums, Int rows, Int columns) noexcept nogil:
    cdef Tail own = tail[0]  # which no store can change
    cdef Int row
    for row in range(rows):
        finish_row(&own, ending, sums + row * VECTORS, columns)
    tail.out, tail.residual = own.out, own.residual


cdef void finish_rows(Tail* tail, const vi* sums, Int rows, Int columns) noexcept nogil:
    """`sums` has VECTORS to a row."""
    if columns == PANEL and tail.ending == BYTES:
        finish_each(tail, BYTES, sums, rows, PANEL)
    else:
        finish_each(tail, tail.ending, sums, rows, columns)


cdef struct Turn:  # one tile's
    Int row
    const char* ahead
    Int ahead_stride
    vi* sums  # where it leaves its own
    const vi* waiting  # those of the tile before it that are yet to be finished
    const vi* waiting_end


cdef inline void add_word(Sums sums, const uint8_t* a, Int a_stride, const vi* b, int rows, int vectors) noexcept nogil:
    cdef vi word
    cdef int i, j
    for i in range(rows):
        word = splat_int((<const int32_t*>(a + i * a_stride))[0])
        for j in range(vectors):
            sums[i][j] = dot8(word, b[j], sums[i][j])


cdef inline void fixed_tile(
    const ByteProduct* p, Tail* tail, const Turn* turn, Ending ending, int rows, int vectors
) noexcept nogil:
    cdef const uint8_t* a = p.a + turn.row * p.a_stride
    cdef const vi* b = <const vi*>(p.panel + 1)
    cdef const vi* end = b + p.words * VECTORS
    cdef const vi* waiting = turn.waiting
    cdef const char* ahead = turn.ahead
    cdef Int a_stride = p.a_stride, ahead_stride = turn.ahead_stride
    cdef Tail own = tail[0]
    cdef Sums sums
    cdef int i, j
    if rows > BYTE_ROWS:
        return
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = own.start[j]
    while ending != INTEGERS and waiting < turn.waiting_end:
        for i in range(2):
            prefetch(ahead)
            add_word(sums, a, a_stride, b, rows, vectors)
            a, b, ahead = a + 4, b + VECTORS, ahead + ahead_stride
        finish_row(&own, ending, waiting, PANEL)
        waiting += VECTORS
    tail.out, tail.residual = own.out, own.residual
    while b < end:
        prefetch(ahead)
        add_word(sums, a, a_stride, b, rows, vectors)
        a, b, ahead = a + 4, b + VECTORS, ahead + ahead_stride
    cdef vi* out = turn.sums
    for i in range(rows):
        for j in range(vectors):
            out[i * VECTORS + j] = sums[i][j]


cdef inline void plain_tile_of_width(const ByteProduct* p, Tail* tail, const Turn* turn, Int rows, int vectors) noexcept nogil:
    if rows == 8:
        fixed_tile(p, tail, turn, INTEGERS, 8, vectors)
    elif rows == 7:
        fixed_tile(p, tail, turn, INTEGERS, 7, vectors)
    elif rows == 6:
        fixed_tile(p, tail, turn, INTEGERS, 6, vectors)
    elif rows == 5:
        fixed_tile(p, tail, turn, INTEGERS, 5, vectors)
    elif rows == 4:
        fixed_tile(p, tail, turn, INTEGERS, 4, vectors)
    elif rows == 3:
        fixed_tile(p, tail, turn, INTEGERS, 3, vectors)
    elif rows == 2:
        fixed_tile(p, tail, turn, INTEGERS, 2, vectors)
    else:
        fixed_tile(p, tail, turn, INTEGERS, 1, vectors)


cdef void plain_tile(const ByteProduct* p, Tail* tail, const Turn* turn, Int rows) noexcept nogil:
    """With nothing waiting."""
    if p.columns > LANES:
        plain_tile_of_width(p, tail, turn, rows, VECTORS)
    else:
        plain_tile_of_width(p, tail, turn, rows, 1)


cdef inline void tall_tile(const ByteProduct* p, Tail* tail, const Turn* turn, Ending ending, Int rows) noexcept nogil:
    if rows == BYTE_ROWS:
        fixed_tile(p, tail, turn, ending, BYTE_ROWS, VECTORS)
    else:
        fixed_tile(p, tail, turn, ending, BYTE_ROWS - 1, VECTORS)


cdef void finishing_tile(const ByteProduct* p, Tail* tail, const Turn* turn, Int rows) noexcept nogil:
    if tail.ending == BYTES:
        tall_tile(p, tail, turn, BYTES, rows)
    elif tail.ending == BYTES_WITH_RESIDUAL:
        tall_tile(p, tail, turn, BYTES_WITH_RESIDUAL, rows)
    elif tail.ending == REALS:
        tall_tile(p, tail, turn, REALS, rows)
    else:
        tall_tile(p, tail, turn, REALS_WITH_RESIDUAL, rows)


cdef void subtract_row_terms(const ByteProduct* p, Int row, Int rows, vi* sums) noexcept nogil:
    cdef const vi* zeros = <const vi*>p.panel.zeros
    cdef Int i, j
    for i in range(rows):
        for j in range(VECTORS):
            sums[i * VECTORS + j] = subtract32(sums[i * VECTORS + j], multiply32(zeros[j], splat_int(p.a_sums[row + i])))


cdef void multiply_bytes(const ByteProduct* p) noexcept nogil:
    cdef Int tile, rows, early, waiting = 0, tiles = ceil_div(p.rows, BYTE_ROWS)
    cdef Int height = p.rows // tiles, taller = p.rows % tiles
    cdef vi sums[BYTE_ROWS * VECTORS]
    cdef Tail tail
    cdef Turn turn
    prepare_tail(&tail, p)
    cdef bint overlaps = p.columns == PANEL and height >= BYTE_ROWS - 1 and tail.ending != INTEGERS
    # Weights arrive from memory, so the tiles on one panel share the fetching of the next.
    turn.ahead = <const char*>(p.panel + 1) + 4 * PANEL * p.words
    turn.row, turn.sums, turn.ahead_stride = 0, sums, min(ceil_div(4 * PANEL, tiles), <Int>CACHE_LINE)
    for tile in range(tiles):
        rows, early = height + (tile < taller), max(waiting - p.words // 2, 0) if overlaps else waiting
        if early:
            finish_rows(&tail, sums, early, p.columns)
        if early < waiting:
            turn.waiting, turn.waiting_end = &sums[early * VECTORS], &sums[waiting * VECTORS]
            finishing_tile(p, &tail, &turn, rows)
        else:
            plain_tile(p, &tail, &turn, rows)
        if p.a_sums:
            subtract_row_terms(p, turn.row, rows, sums)
        waiting, turn.row, turn.ahead = rows, turn.row + rows, turn.ahead + p.words * turn.ahead_stride
    finish_rows(&tail, sums, waiting, p.columns)
