"""Finds the first extreme, or the first NaN, along the middle axis of (outer, length, inner). The floor is one read."""
from libc.stdint cimport int32_t, int64_t, uint32_t

from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, from_bits, lowest_bit, splat_int, vf, vi, zeros
from ..simd.typed cimport (
    VECTOR_BYTES, Number, flipped, hits_of, lanes_of, largest_lane, load_elements, lowest, reversal, select,
    where_at_most, where_equal, where_less,
)

cdef enum:
    BLOCK = 128  # elements between two looks at the best so far; or columns at once
    SHORT_ROW = 24  # elements; rows up to this are transposed, and searched as columns
    BLOCK_VECTORS = 8 * BLOCK / VECTOR_BYTES
    TURNED_VECTORS = SHORT_ROW * BLOCK_VECTORS


cdef struct ArgExtreme:
    const char* x
    Int itemsize
    Int floating
    Int outer
    Int length
    Int inner
    Int smallest
    Int* out
    Int tasks  # derived


cdef inline Int first_nan_or(const Number* x, Int length, vf value) noexcept nogil:
    cdef Int hits
    cdef Int at = 0
    cdef vf v
    while at < length:
        v = load_elements(x + at, length - at, zeros())
        hits = hits_of(x, where_equal(x, v, value) | ~where_equal(x, v, v), length - at)
        if hits:
            return at + lowest_bit(hits) * 4 // sizeof(Number)
        at += lanes_of(x)
    return 0


cdef inline Int extreme_of_row(const Number* x, Int length, vi flips) noexcept nogil:
    """Find the best block, then the element in it."""
    cdef Int block, at, end
    cdef Int winner = 0
    cdef vf best = lowest(x)
    cdef vf peak, v
    cdef vi numbers
    for block from 0 <= block < length by BLOCK:
        at, end = block, min(block + BLOCK, length)
        peak = lowest(x)
        numbers = splat_int(-1)
        while at < end:
            v = flipped(load_elements(x + at, end - at, flipped(lowest(x), flips)), flips)
            peak = select(where_less(x, peak, v), v, peak)
            numbers &= where_equal(x, v, v)
            at += lanes_of(x)
        if hits_of(x, ~numbers, LANES):
            return block + first_nan_or(x + block, end - block, from_bits(splat_int(-1)))
        if hits_of(x, where_less(x, best, peak), LANES):
            best = largest_lane(x, peak)
            winner = block
    return winner + first_nan_or(x + winner, length - winner, flipped(best, flips))


cdef void extremes_of_columns(const Number* x, Int length, Int stride, Int count, vi flips, Int* out) noexcept nogil:
    """Of up to BLOCK columns. A winning row's number fills each 4 bytes of its lane."""
    cdef vf best[BLOCK_VECTORS]
    cdef vf winners[BLOCK_VECTORS]
    cdef Int row, i
    cdef Int lanes = lanes_of(x)
    cdef vf v
    cdef vi stays
    for i in range(ceil_div(count, lanes)):
        best[i] = lowest(x)
        winners[i] = zeros()
    for row in range(length):
        for i in range(ceil_div(count, lanes)):
            v = flipped(load_elements(x + row * stride + i * lanes, count - i * lanes, zeros()), flips)
            stays = where_at_most(x, v, best[i]) | ~where_equal(x, best[i], best[i])
            winners[i] = select(stays, winners[i], from_bits(splat_int(row)))
            best[i] = select(stays, best[i], v)
    for i in range(count):
        out[i] = (<uint32_t*>winners)[i * (sizeof(Number) // 4)]


cdef void extremes_of_rows(const ArgExtreme* f, const Number* x, Int first, Int end) noexcept nogil:
    cdef vf turned[TURNED_VECTORS]
    cdef Int row, rows
    cdef vi flips = reversal(x, f.smallest)
    cdef Matrix target = Matrix(<char*>turned, BLOCK * sizeof(Number), sizeof(Number))
    cdef Matrix source = Matrix(NULL, sizeof(Number), f.length * sizeof(Number))
    if f.length > SHORT_ROW:
        for row in range(first, end):
            f.out[row] = extreme_of_row(x + row * f.length, f.length, flips)
        return
    for row from first <= row < end by BLOCK:
        rows = min(end - row, <Int>BLOCK)
        source.data = <char*>(x + row * f.length)
        copy_matrix(&target, &source, f.length, rows, sizeof(Number))
        extremes_of_columns(<const Number*>turned, f.length, BLOCK, rows, flips, f.out + row)


cdef void find_extremes_of(const ArgExtreme* f, const Number* x, Int index) noexcept nogil:
    cdef Int unit, matrix, column
    cdef Int strips = ceil_div(f.inner, BLOCK)
    cdef Int first = share(f.outer * strips, index, f.tasks), end = share(f.outer * strips, index + 1, f.tasks)
    if f.inner == 1:
        extremes_of_rows(f, x, first, end)
        return
    for unit in range(first, end):
        matrix, column = unit // strips, unit % strips * BLOCK
        extremes_of_columns(
            x + matrix * f.length * f.inner + column, f.length, f.inner, min(f.inner - column, <Int>BLOCK),
            reversal(x, f.smallest), f.out + matrix * f.inner + column,
        )


cdef void find_extremes(const ArgExtreme* f, Int index, Worker* worker) noexcept nogil:
    if f.floating and f.itemsize == 4:
        find_extremes_of(f, <const float*>f.x, index)
    elif f.floating:
        find_extremes_of(f, <const double*>f.x, index)
    elif f.itemsize == 4:
        find_extremes_of(f, <const int32_t*>f.x, index)
    else:
        find_extremes_of(f, <const int64_t*>f.x, index)


cdef void prepare_arg_extreme(ArgExtreme* f, Launch* launch) noexcept nogil:
    cdef Int vectors = ceil_div(f.length * min(f.inner, <Int>BLOCK) * f.itemsize, VECTOR_BYTES)
    launch.task = <Task>find_extremes
    launch.tasks = f.tasks = task_count(launch, f.outer * ceil_div(f.inner, BLOCK), 16 + 2 * vectors)


KERNELS = {"ArgExtreme": <size_t>prepare_arg_extreme}
