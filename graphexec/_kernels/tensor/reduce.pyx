"""Reduces the middle axis of (outer, length, inner). A chain may make the elements, a few thousand at a time."""
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t

from ..elementwise.chain cimport Chain, run_chain
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES, fill_floats, in_register, load, load_padded, splat, store, store_upto, transpose, vf
from ..simd.vmath cimport maximum, minimum

cpdef enum Combination:
    SUM
    PRODUCT
    MAXIMUM
    MINIMUM

cdef enum:
    WAYS = 4  # vectors, or rows, at once
    FEW_ROWS = 64  # are summed in a register
    RUN = 256  # rows summed before they join the total, which keeps long sums accurate
    STAGE = 2048  # elements that a chain makes at once
    NARROW = 128  # columns; of fewer, several rows are taken as one
    WHOLE = STAGE / WAYS  # columns; so few are never cut into strips
    WIDEST = 1024  # columns of a strip
    STRIP_VECTORS = WIDEST / LANES
    STAGE_VECTORS = STAGE / LANES

ctypedef fused Whole:
    uint8_t  # booleans
    int32_t
    int64_t


cdef struct Reduce:
    Int combination
    Int whole_bytes  # the size of an integer element, or 0 for float32
    const char* x
    const Chain* chain  # in place of `x`; its result has no stream
    Int chain_columns
    Int squares  # each element first; only for a sum with no inner axis
    char* out  # (outer, pieces, inner)
    Int outer
    Int length
    Int inner
    Int piece  # the length of each part that is reduced by itself
    Int pieces
    Int divisor  # for a mean of floats; negative for none
    # Derived:
    Int strip  # columns of inner
    Int tasks


cdef struct Stage:  # the elements that a chain made last
    float* data
    Int first
    Int end


cdef void make_elements(const Reduce* r, Stage* stage, Int first, Int end) noexcept nogil:
    cdef Int columns = r.chain_columns, row = first // columns, column = first % columns, rows, width
    stage.first, stage.end = first, end
    while first < end:
        width = min(columns - column, end - first)
        rows = (end - first) // columns if width == columns else 1
        run_chain(r.chain, stage.data + first - stage.first, columns, row, rows, column, width)
        first, row, column = first + rows * width, row + rows, 0


cdef inline const float* elements(const Reduce* r, Stage* stage, Int first, Int count, Int end) noexcept nogil:
    """At most STAGE of them. Those up to `end` will be wanted next."""
    if not r.chain:
        return <const float*>r.x + first
    if first < stage.first or first + count > stage.end:
        make_elements(r, stage, first, min(first + STAGE, end))
    return stage.data + first - stage.first


cdef inline vf identity(Combination combination) noexcept nogil:
    if combination == SUM or combination == PRODUCT:
        return splat(combination == PRODUCT)
    return splat(-INFINITY if combination == MAXIMUM else INFINITY)


cdef inline vf combine(Combination combination, vf a, vf b) noexcept nogil:
    if combination == SUM:
        return a + b
    if combination == PRODUCT:
        return a * b
    return maximum(a, b) if combination == MAXIMUM else minimum(a, b)


cdef inline vf divisor_of(const Reduce* r) noexcept nogil:
    return splat(r.divisor if r.divisor >= 0 else 1)


cdef inline Int start_of(const Reduce* r, Int part) noexcept nogil:
    """The first row of one of the outer * pieces parts, which is where the one before it ends."""
    return part * r.length if r.pieces == 1 else part // r.pieces * r.length + part % r.pieces * r.piece


cdef inline vf term_of(vf x, bint squared) noexcept nogil:
    return in_register(x * x) if squared else x


cdef inline vf fold_run(Combination combination, const float* x, Int count, bint squared) noexcept nogil:
    """Each lane combines some of the floats."""
    cdef vf totals[WAYS]
    cdef vf nothing = identity(combination), total = nothing
    cdef Unrolled way
    if count >= WAYS * LANES:
        for way in range(WAYS):
            totals[way] = nothing
        while count >= WAYS * LANES:
            for way in range(WAYS):
                totals[way] = combine(combination, totals[way], term_of(load(x + way * LANES), squared))
            x, count = x + WAYS * LANES, count - WAYS * LANES
        for way in range(WAYS):
            total = combine(combination, total, totals[way])
    while count > 0:
        total = combine(combination, total, term_of(load_padded(x, count, nothing), squared))
        x, count = x + LANES, count - LANES
    return total


cdef inline void reduce_rows(Combination combination, const Reduce* r, Stage* stage, Int part, Int end) noexcept nogil:
    """With no inner axis. Each of LANES rows becomes a vector, and a transpose gives each row a lane."""
    cdef vf square[LANES]
    cdef vf total, nothing = identity(combination)
    cdef Int row, rows, count, stop, at = start_of(r, part), last = start_of(r, end), length = r.length
    cdef Int wanted = STAGE - STAGE % length if 0 < length <= STAGE else STAGE  # part of a row would be made twice
    cdef bint squared = combination == SUM and r.squares
    cdef const float* x
    cdef Unrolled i
    while part < end:
        rows = min(end - part, <Int>LANES)
        if length <= LANES and rows == LANES and r.pieces == 1:
            x, at = elements(r, stage, at, LANES * length, last), at + LANES * length
            for i in range(LANES):
                square[i] = term_of(load_padded(x + i * length, length, nothing), squared)
        else:
            for row in range(LANES):
                total, stop = nothing, start_of(r, part + row + 1) if row < rows else at
                while at < stop:
                    count = min(stop - at, <Int>STAGE)
                    x, at = elements(r, stage, at, count, min(at + wanted, last)), at + count
                    total = combine(combination, total, fold_run(combination, x, count, squared))
                square[row] = total
        transpose(square)
        for i in range(1, LANES):
            square[0] = combine(combination, square[0], square[i])
        store_upto(<float*>r.out + part, square[0] / divisor_of(r), rows)
        part += rows


cdef inline vf fold_rows(Combination combination, const float* x, Int rows, Int stride, Int count) noexcept nogil:
    """One vector of each."""
    cdef vf nothing = identity(combination), total = load_padded(x, count, nothing)
    cdef Int row
    for row in range(1, rows):
        total = combine(combination, total, load_padded(x + row * stride, count, nothing))
    return total


cdef inline void add_rows(
    Combination combination, float* totals, const float* x, Int rows, Int stride, Int width
) noexcept nogil:
    """`totals` has room for whole vectors."""
    cdef Int at
    cdef vf folded
    for at from 0 <= at < width by LANES:
        folded = fold_rows(combination, x + at, rows, stride, width - at)
        store(totals + at, combine(combination, load(totals + at), folded))


cdef inline void store_folded(
    Combination combination, const Reduce* r, float* out, const float* x, Int rows, Int stride, Int width
) noexcept nogil:
    cdef Int at
    for at from 0 <= at < width by LANES:
        store_upto(out + at, fold_rows(combination, x + at, rows, stride, width - at) / divisor_of(r), width - at)


cdef inline void reduce_columns(
    Combination combination, const Reduce* r, Stage* stage, Int start, Int length, Int width, float* out
) noexcept nogil:
    """A strip, whose first element is number `start`."""
    cdef vf totals[STRIP_VECTORS]
    cdef vf run[STRIP_VECTORS]
    cdef Int joined = max(min(NARROW // r.inner, length // (2 * WAYS)), 1), stride = joined * r.inner
    cdef Int wide = joined * width, room = round_up(wide, LANES), end = start + length * r.inner
    cdef Int rows, left, together = 1 if r.chain and r.inner > WHOLE else WAYS
    cdef const float* x
    if 0 < length <= FEW_ROWS and (length * r.inner <= STAGE or (length <= 2 * WAYS and not r.chain)):
        x = elements(r, stage, start, (length - 1) * r.inner + width, end)
        store_folded(combination, r, out, x, length, r.inner, width)
        return
    fill_floats(<float*>totals, identity(combination), room)
    while length > 0:
        fill_floats(<float*>run, identity(combination), room)
        left = min(length, RUN * joined)
        length -= left
        while left >= joined:
            rows = together if left >= together * joined else 1
            x = elements(r, stage, start, (rows - 1) * stride + wide, end if width == r.inner else start + width)
            if rows == WAYS:
                add_rows(combination, <float*>run, x, WAYS, stride, wide)
            else:
                add_rows(combination, <float*>run, x, 1, stride, wide)
            start, left = start + rows * stride, left - rows * joined
        if left:
            add_rows(combination, <float*>run, elements(r, stage, start, left * width, end), 1, 0, left * width)
        add_rows(combination, <float*>totals, <float*>run, 1, 0, room)
    store_folded(combination, r, out, <float*>totals, joined, width, width)


cdef void reduce_wholes(const Reduce* r, const Whole* x, Int length, Int width, Whole* out) noexcept nogil:
    cdef int64_t highest = 1 if Whole is uint8_t else INT32_MAX if Whole is int32_t else INT64_MAX
    cdef int64_t lowest = 0 if Whole is uint8_t else INT32_MIN if Whole is int32_t else INT64_MIN
    cdef Int column, step, combination = r.combination
    cdef Whole total, element
    for column in range(width):
        total = (
            0 if combination == SUM else 1 if combination == PRODUCT else lowest if combination == MAXIMUM else highest
        )
        for step in range(length):
            element = x[step * r.inner + column]
            if combination == SUM or combination == PRODUCT:
                total = <Whole>(
                    <uint64_t>total + <uint64_t>element if combination == SUM else <uint64_t>total * <uint64_t>element
                )
            else:
                total = max(total, element) if combination == MAXIMUM else min(total, element)
        out[column] = total


cdef inline void reduce_share(Combination combination, const Reduce* r, Int index) noexcept nogil:
    cdef vf staged[STAGE_VECTORS]
    cdef Stage stage = Stage(<float*>staged, 0, 0)
    cdef Int strips = ceil_div(r.inner, r.strip), units = r.outer * r.pieces * strips
    cdef Int unit, first = share(units, index, r.tasks), end = share(units, index + 1, r.tasks)
    cdef Int part, column, length, width, source, target
    if r.inner == 1 and not r.whole_bytes:
        reduce_rows(combination, r, &stage, first, end)
        return
    for unit in range(first, end):
        part = unit // strips if strips > 1 else unit
        column = (unit - part * strips) * r.strip
        length, width = start_of(r, part + 1) - start_of(r, part), min(r.inner - column, r.strip)
        source, target = start_of(r, part) * r.inner + column, part * r.inner + column
        if r.whole_bytes == 1:
            reduce_wholes(r, <const uint8_t*>r.x + source, length, width, <uint8_t*>r.out + target)
        elif r.whole_bytes == 4:
            reduce_wholes(r, <const int32_t*>r.x + source, length, width, <int32_t*>r.out + target)
        elif r.whole_bytes == 8:
            reduce_wholes(r, <const int64_t*>r.x + source, length, width, <int64_t*>r.out + target)
        else:
            reduce_columns(combination, r, &stage, source, length, width, <float*>r.out + target)


cdef void reduce_part(const Reduce* shared, Int index, Worker* worker) noexcept nogil:
    cdef Reduce r = shared[0]  # a copy, which no store can alias
    if r.combination == SUM:
        reduce_share(SUM, &r, index)
    elif r.combination == PRODUCT:
        reduce_share(PRODUCT, &r, index)
    elif r.combination == MAXIMUM:
        reduce_share(MAXIMUM, &r, index)
    else:
        reduce_share(MINIMUM, &r, index)


cdef void prepare_reduce(Reduce* r, Launch* launch) noexcept nogil:
    cdef Int parts = r.outer * r.pieces, strips = 1
    if parts == 0 or r.inner == 0:
        return
    if r.inner > WHOLE:
        strips = round_up(ceil_div(r.inner, WIDEST), ceil_div(launch.threads, parts))
    r.strip = min(round_up(ceil_div(r.inner, strips), WAYS * LANES), r.inner)
    cdef Int vectors = ceil_div(min(r.length, r.piece) * r.strip, LANES)
    cdef Int cycles = (4 if r.inner == 1 else 60) + vectors * (r.chain.cycles + 1 if r.chain else 2)
    launch.task = <Task>reduce_part
    launch.tasks = r.tasks = task_count(launch, parts * ceil_div(r.inner, r.strip), cycles)


KERNELS = {"Reduce": <size_t>prepare_reduce}
