"""The tile for uint8 times int8, with the tail that rescales, adds and rounds its sums while they are in registers.

Zero points cost nothing in the loop, since

    sum (a - a_zero) * (b - b_zero) = sum a * b - a_zero * sum (b - b_zero) - b_zero * sum a

and the last two terms are what the sums start from.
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


cdef inline void finish_vector(const Tail* tail, Ending ending, vi sums, Int row, int j, Int count) noexcept nogil:
    cdef Int at = j * LANES * (1 if ending >= BYTES else 4)
    cdef char* out = tail.out + row * tail.out_stride + at
    cdef const char* residual = tail.residual + row * tail.residual_stride + at
    cdef vf other, x = madd(to_float(sums), tail.scale[j], tail.bias[j])
    if ending == INTEGERS:
        store_upto(<float*>out, from_bits(sums), count)
    elif ending == BYTES:
        store_steps(tail.rounder, <uint8_t*>out, x, count)
    elif ending == BYTES_WITH_RESIDUAL:
        other = load_steps(tail.residual_reader, <const uint8_t*>residual, count) * tail.residual_weight
        x = madd(round_even(clamp_steps(tail.rounder, x)), tail.own_weight, other)
        store_steps(tail.sum_rounder, <uint8_t*>out, x, count)
    else:
        if ending == REALS_WITH_RESIDUAL:
            x = x + load_upto(<const float*>residual, count)
        store_upto(<float*>out, smaller(tail.rounder.high, larger(tail.rounder.low, x)), count)


cdef void finish_from_memory(const Tail* tail, const vi* sums, Int row, Int rows, Int columns) noexcept nogil:
    """Any ending, for any number of columns. `sums` has VECTORS to a row."""
    cdef Tail own = tail[0]
    cdef Int i, j
    for j in range(ceil_div(columns, LANES)):
        for i in range(rows):
            finish_vector(&own, own.ending, sums[i * VECTORS + j], row + i, j, columns - j * LANES)


cdef inline void finish_in_registers(const Tail* tail, Ending ending, Sums sums, Int row, int rows) noexcept nogil:
    cdef Tail own = tail[0]  # which no store can change
    cdef int i, j
    for i in range(rows):
        for j in range(VECTORS):
            finish_vector(&own, ending, sums[i][j], row + i, j, LANES)


cdef inline void accumulate_bytes(
    Sums sums, const ByteProduct* p, const Tail* tail, Int row, int rows, int vectors, const char* ahead, Int ahead_stride
) noexcept nogil:
    cdef const uint8_t* a = p.a + row * p.a_stride
    cdef const float* b = <const float*>(p.panel + 1)
    cdef Int _, a_stride = p.a_stride
    cdef vi columns[VECTORS]
    cdef vi word
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = tail.start[j]
    if p.a_sums:
        for j in range(vectors):
            word = as_bits(load(<const float*>p.panel.zeros + j * LANES))
            for i in range(rows):
                sums[i][j] = subtract32(sums[i][j], multiply32(word, splat_int(p.a_sums[row + i])))
    for _ in range(p.words):
        prefetch(ahead)
        for j in range(vectors):
            columns[j] = as_bits(load(b + j * LANES))
        for i in range(rows):
            word = splat_int((<const int32_t*>(a + i * a_stride))[0])
            for j in range(vectors):
                sums[i][j] = dot8(word, columns[j], sums[i][j])
        a, b, ahead = a + 4, b + PANEL, ahead + ahead_stride


cdef inline void fixed_tile(
    const ByteProduct* p, const Tail* tail, Int row, int rows, int vectors, const char* ahead, Int ahead_stride
) noexcept nogil:
    cdef Sums sums, spilled
    cdef int i, j
    if rows > BYTE_ROWS:
        return
    accumulate_bytes(sums, p, tail, row, rows, vectors, ahead, ahead_stride)
    if vectors < VECTORS or p.columns < PANEL or tail.ending == INTEGERS or rows <= BYTE_ROWS // 2:
        for i in range(rows):
            for j in range(vectors):
                spilled[i][j] = sums[i][j]
        finish_from_memory(tail, &spilled[0][0], row, rows, p.columns)
    elif tail.ending == BYTES:
        finish_in_registers(tail, BYTES, sums, row, rows)
    elif tail.ending == BYTES_WITH_RESIDUAL:
        finish_in_registers(tail, BYTES_WITH_RESIDUAL, sums, row, rows)
    elif tail.ending == REALS:
        finish_in_registers(tail, REALS, sums, row, rows)
    else:
        finish_in_registers(tail, REALS_WITH_RESIDUAL, sums, row, rows)


cdef inline void tile_of_width(
    const ByteProduct* p, const Tail* tail, Int row, Int rows, int vectors, const char* ahead, Int ahead_stride
) noexcept nogil:
    if rows == 8:
        fixed_tile(p, tail, row, 8, vectors, ahead, ahead_stride)
    elif rows == 7:
        fixed_tile(p, tail, row, 7, vectors, ahead, ahead_stride)
    elif rows == 6:
        fixed_tile(p, tail, row, 6, vectors, ahead, ahead_stride)
    elif rows == 5:
        fixed_tile(p, tail, row, 5, vectors, ahead, ahead_stride)
    elif rows == 4:
        fixed_tile(p, tail, row, 4, vectors, ahead, ahead_stride)
    elif rows == 3:
        fixed_tile(p, tail, row, 3, vectors, ahead, ahead_stride)
    elif rows == 2:
        fixed_tile(p, tail, row, 2, vectors, ahead, ahead_stride)
    else:
        fixed_tile(p, tail, row, 1, vectors, ahead, ahead_stride)


cdef void multiply_bytes(const ByteProduct* p) noexcept nogil:
    cdef Int tile, rows, row = 0, tiles = ceil_div(p.rows, BYTE_ROWS), height = p.rows // tiles, taller = p.rows % tiles
    # Weights arrive from memory, so the tiles on one panel share the fetching of the next.
    cdef Int ahead_stride = min(ceil_div(4 * PANEL, tiles), <Int>CACHE_LINE) if p.cold else 0
    cdef const char* ahead = <const char*>(p.panel + 1) + (4 * PANEL * p.words if p.cold else 0)
    cdef Tail tail
    prepare_tail(&tail, p)
    for tile in range(tiles):
        rows = height + (tile < taller)
        if p.columns > LANES:
            tile_of_width(p, &tail, row, rows, VECTORS, ahead, ahead_stride)
        else:
            tile_of_width(p, &tail, row, rows, 1, ahead, ahead_stride)
        row, ahead = row + rows, ahead + p.words * ahead_stride
