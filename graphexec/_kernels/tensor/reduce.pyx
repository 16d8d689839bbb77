"""Reduces the middle axis of (outer, length, inner). A chain may make the elements, a few thousand at a time.

Only two folds know the element type: one along rows, and one down columns. The loops around them count bytes.
"""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from ..elementwise.chain cimport Chain, run_chain
from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES, fill_floats, in_register, load, prefetch_near, store, vf, zeros
from ..simd.typed cimport (
    VECTOR_BYTES, NumberOrByte, lanes_of, load_elements, splat_element, store_elements, typed_add, typed_maximum,
    typed_minimum, typed_multiply,
)
from ..simd.vmath cimport maximum, minimum

cpdef enum Combination:
    SUM
    PRODUCT
    MAXIMUM
    MINIMUM

cdef enum:
    WAYS = 4  # vectors, or rows, at once
    BYTES_AHEAD = 4096  # the hardware alone fetches from L3 at two thirds of its speed
    FOLDED_BYTES = 8192  # of rows at once, while as many again arrive in L1
    FEW_ROWS = 64  # are summed in a register
    RUN = 256  # rows summed before they join the total, which keeps long sums accurate
    BATCH = 128  # rows whose vectors of totals are transposed together
    STAGE = 2048  # elements that a chain makes at once
    NARROW = 128  # columns; of fewer, several rows are taken as one
    WHOLE = STAGE / WAYS  # columns; so few are never cut into strips
    WIDEST = 1024  # columns of a strip
    STRIP_VECTORS = 8 * WIDEST / VECTOR_BYTES
    STAGE_VECTORS = 8 * STAGE / VECTOR_BYTES


cdef struct Reduce:
    Int combination
    Int identity  # its bits, repeated to fill 8 bytes
    Int itemsize
    Int floating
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


cdef struct Terms:  # a matrix of elements
    const char* data
    Int rows
    Int stride
    Int columns


cdef enum Fold:
    ALONG_ROWS  # each row joins a vector of totals
    DOWN_COLUMNS  # each column becomes one element
    ONTO_COLUMNS  # or joins one


cdef inline vf combine(const NumberOrByte* kind, Combination combination, vf a, vf b) noexcept nogil:
    if combination == SUM:
        return typed_add(kind, a, b)
    if combination == PRODUCT:
        return typed_multiply(kind, a, b)
    if NumberOrByte is float:  # these keep their test in a mask, which shortens the wait for each total
        return maximum(a, b) if combination == MAXIMUM else minimum(a, b)
    else:
        return typed_maximum(kind, a, b) if combination == MAXIMUM else typed_minimum(kind, a, b)


cdef inline vf term_of(const NumberOrByte* kind, vf x, bint squared) noexcept nogil:
    return in_register(typed_multiply(kind, x, x)) if squared else x


cdef inline vf streamed_term(const NumberOrByte* x, bint squared) noexcept nogil:
    prefetch_near(<const char*>x + BYTES_AHEAD)
    return term_of(x, load(<const float*>x), squared)


cdef inline vf fold_row(
    const NumberOrByte* x, Combination combination, Int count, vf identity, bint squared
) noexcept nogil:
    """Each lane combines some of the elements."""
    cdef vf totals[WAYS]
    cdef vf total = identity
    cdef Int lanes = lanes_of(x)
    cdef Unrolled way
    if count >= WAYS * lanes:
        for way in range(WAYS):
            totals[way] = streamed_term(x + way * lanes, squared)
        while count >= 2 * WAYS * lanes:
            x += WAYS * lanes
            count -= WAYS * lanes
            for way in range(WAYS):
                totals[way] = combine(x, combination, totals[way], streamed_term(x + way * lanes, squared))
        x += WAYS * lanes
        count -= WAYS * lanes
        for way in range(WAYS // 2):
            totals[way] = combine(x, combination, totals[way], totals[way + WAYS // 2])
        total = combine(x, combination, totals[0], totals[1])
    while count > 0:
        total = combine(x, combination, total, term_of(x, load_elements(x, count, identity), squared))
        x += lanes
        count -= lanes
    return total


cdef inline void fold_columns(
    NumberOrByte* out, Combination combination, Terms terms, int vectors, Int count, bint onto
) noexcept nogil:
    """`count` columns, which take so many `vectors`."""
    cdef vf totals[WAYS]
    cdef vf term
    cdef const NumberOrByte* x = <const NumberOrByte*>terms.data
    cdef Int row
    cdef Int lanes = lanes_of(out)
    cdef Int ahead = terms.rows * terms.stride  # the rows that the next fold takes
    cdef Unrolled i
    for i in range(vectors):
        prefetch_near(x + i * lanes + ahead)
        totals[i] = load_elements(x + i * lanes, count, zeros())
    for row in range(1, terms.rows):
        for i in range(vectors):
            prefetch_near(x + row * terms.stride + i * lanes + ahead)
            term = load_elements(x + row * terms.stride + i * lanes, count, zeros())
            totals[i] = combine(out, combination, totals[i], term)
    for i in range(vectors):
        if onto:
            totals[i] = combine(out, combination, load_elements(out + i * lanes, count, zeros()), totals[i])
        store_elements(out + i * lanes, totals[i], count)


cdef inline void fold_by(
    NumberOrByte* out, Combination combination, const Reduce* r, Fold how, Terms terms
) noexcept nogil:
    cdef const NumberOrByte* x = <const NumberOrByte*>terms.data
    cdef Int row, step
    cdef Int lanes = lanes_of(out)
    cdef bint squared = combination == SUM and r.squares
    cdef vf total
    cdef vf identity = splat_element(&r.identity)
    if how == ALONG_ROWS:
        for row in range(terms.rows):
            total = fold_row(x + row * terms.stride, combination, terms.columns, identity, squared)
            store(<float*>out, combine(out, combination, load(<float*>out), total))
            out += lanes
        return
    while terms.columns > 0:
        if terms.columns >= WAYS * lanes:
            step = WAYS * lanes
            fold_columns(out, combination, terms, WAYS, step, how == ONTO_COLUMNS)
        else:
            step = lanes
            fold_columns(out, combination, terms, 1, terms.columns, how == ONTO_COLUMNS)
        out += step
        terms.data += step * sizeof(NumberOrByte)
        terms.columns -= step


cdef void fold_as(NumberOrByte* out, const Reduce* r, Fold how, Terms terms) noexcept nogil:
    if r.combination == SUM:
        fold_by(out, SUM, r, how, terms)
    elif r.combination == PRODUCT:
        fold_by(out, PRODUCT, r, how, terms)
    elif r.combination == MAXIMUM:
        fold_by(out, MAXIMUM, r, how, terms)
    else:
        fold_by(out, MINIMUM, r, how, terms)


cdef void fold(const Reduce* r, Fold how, void* out, Terms terms) noexcept nogil:
    if r.floating and r.itemsize == 4:
        fold_as(<float*>out, r, how, terms)
    elif r.floating:
        fold_as(<double*>out, r, how, terms)
    elif r.itemsize == 4:
        fold_as(<int32_t*>out, r, how, terms)
    elif r.itemsize == 8:
        fold_as(<int64_t*>out, r, how, terms)
    else:
        fold_as(<uint8_t*>out, r, how, terms)


cdef void finish_columns(const Reduce* r, char* out, Terms terms) noexcept nogil:
    cdef Int column
    cdef double divisor = r.divisor
    fold(r, DOWN_COLUMNS, out, terms)
    for column in range(terms.columns if r.divisor >= 0 else 0):
        if r.itemsize == 4:
            (<float*>out)[column] /= <float>divisor
        else:
            (<double*>out)[column] /= divisor


cdef void finish_rows(const Reduce* r, char* out, const void* x, Int rows, Int length) noexcept nogil:
    """Rows of a vector at most. Transposed, each has a lane."""
    cdef vf turned[BATCH]
    cdef uint32_t words[BATCH]
    cdef Int unit = 4 if r.itemsize == 1 and length == VECTOR_BYTES else r.itemsize  # bytes move faster in fours
    cdef Int units = length * r.itemsize // unit
    cdef Matrix source = Matrix(<char*>x, unit, units * unit)
    cdef Matrix target = Matrix(<char*>turned, rows * unit, unit)
    copy_matrix(&target, &source, units, rows, unit)
    if unit == r.itemsize:
        finish_columns(r, out, Terms(target.data, units, rows, rows))
    else:
        fold(r, DOWN_COLUMNS, words, Terms(target.data, units, 4 * rows, 4 * rows))
        finish_rows(r, out, words, rows, 4)


cdef inline void fill_with_identity(const Reduce* r, vf* totals, Int size) noexcept nogil:
    fill_floats(<float*>totals, splat_element(&r.identity), round_up(size, VECTOR_BYTES) // 4)


cdef struct Stage:  # the elements that a chain made last
    char* data
    Int first
    Int end


cdef void make_elements(const Reduce* r, Stage* stage, Int first, Int end) noexcept nogil:
    cdef Int rows, width
    cdef Int columns = r.chain_columns
    cdef Int row = first // columns, column = first % columns
    stage.first, stage.end = first, end
    while first < end:
        width = min(columns - column, end - first)
        rows = (end - first) // columns if width == columns else 1
        run_chain(r.chain, stage.data + (first - stage.first) * r.itemsize, columns, row, rows, column, width)
        first += rows * width
        row, column = row + rows, 0


cdef inline const char* elements(const Reduce* r, Stage* stage, Int first, Int count, Int end) noexcept nogil:
    """At most STAGE of them. Those up to `end` will be wanted next."""
    if not r.chain:
        return r.x + first * r.itemsize
    if first < stage.first or first + count > stage.end:
        make_elements(r, stage, first, min(first + STAGE, end))
    return stage.data + (first - stage.first) * r.itemsize


cdef inline Int start_of(const Reduce* r, Int part) noexcept nogil:
    """The first row of one of the outer * pieces parts, which is where the one before it ends."""
    return part * r.length if r.pieces == 1 else part // r.pieces * r.length + part % r.pieces * r.piece


cdef void reduce_short_rows(const Reduce* r, Stage* stage, Int first, Int end) noexcept nogil:
    """With no inner axis, and whole rows in a stage."""
    cdef vf totals[BATCH]
    cdef Int rows
    cdef Int length = r.length, lanes = VECTOR_BYTES // r.itemsize
    cdef Int batch = min(STAGE // length, <Int>BATCH) if r.chain else BATCH
    cdef Int staged = STAGE // length // batch * batch  # part of a batch would be made twice
    cdef const char* x
    while first < end:
        rows = min(end - first, batch)
        x = elements(r, stage, first * length, rows * length, min(first + staged, end) * length)
        if length <= lanes and not r.squares:
            finish_rows(r, r.out + first * r.itemsize, x, rows, length)
        else:
            fill_with_identity(r, totals, rows * VECTOR_BYTES)
            fold(r, ALONG_ROWS, totals, Terms(x, rows, length, length))
            finish_rows(r, r.out + first * r.itemsize, totals, rows, lanes)
        first += rows


cdef void reduce_long_rows(const Reduce* r, Stage* stage, Int first, Int end) noexcept nogil:
    cdef vf totals[BATCH]
    cdef Int row, rows, at, stop, count
    while first < end:
        rows = min(end - first, <Int>BATCH)
        fill_with_identity(r, totals, rows * VECTOR_BYTES)
        for row in range(rows):
            at, stop = start_of(r, first + row), start_of(r, first + row + 1)
            while at < stop:
                count = min(stop - at, <Int>STAGE)
                fold(r, ALONG_ROWS, totals + row, Terms(elements(r, stage, at, count, stop), 1, 0, count))
                at += count
        finish_rows(r, r.out + first * r.itemsize, totals, rows, VECTOR_BYTES // r.itemsize)
        first += rows


cdef void reduce_columns(const Reduce* r, Stage* stage, Int start, Int length, Int width, char* out) noexcept nogil:
    """A strip, whose first element is number `start`."""
    cdef vf totals[STRIP_VECTORS]
    cdef vf run[STRIP_VECTORS]
    cdef Int rows, left
    cdef Int end = start + length * r.inner
    cdef const char* x
    if 0 < length <= FEW_ROWS and (length * r.inner <= STAGE or (length <= 2 * WAYS and not r.chain)):
        x = elements(r, stage, start, (length - 1) * r.inner + width, end)
        finish_columns(r, out, Terms(x, length, r.inner, width))
        return
    cdef Int joined = max(min(NARROW // r.inner, length // (2 * WAYS)), 1)
    cdef Int stride = joined * r.inner, wide = joined * width
    cdef Int together = min(max(FOLDED_BYTES // (stride * r.itemsize), <Int>WAYS), <Int>FEW_ROWS)
    if r.chain:
        together = 1 if r.inner > WHOLE else WAYS
    fill_with_identity(r, totals, wide * r.itemsize)
    while length > 0:
        fill_with_identity(r, run, wide * r.itemsize)
        left = min(length, RUN * joined)
        length -= left
        while left >= joined:
            rows = together if left >= together * joined else left // joined
            x = elements(r, stage, start, (rows - 1) * stride + wide, end if width == r.inner else start + width)
            fold(r, ONTO_COLUMNS, run, Terms(x, rows, stride, wide))
            start += rows * stride
            left -= rows * joined
        if left:
            fold(r, ONTO_COLUMNS, run, Terms(elements(r, stage, start, left * width, end), 1, 0, left * width))
        fold(r, ONTO_COLUMNS, totals, Terms(<char*>run, 1, 0, wide))
    finish_columns(r, out, Terms(<char*>totals, joined, width, width))


cdef void reduce_part(const Reduce* r, Int index, Worker* worker) noexcept nogil:
    cdef vf staged[STAGE_VECTORS]
    cdef Stage stage = Stage(<char*>staged, 0, 0)
    cdef Int unit, part, column, row
    cdef Int strips = ceil_div(r.inner, r.strip)
    cdef Int units = r.outer * r.pieces * strips
    cdef Int first = share(units, index, r.tasks), end = share(units, index + 1, r.tasks)
    cdef char* out
    if r.inner == 1 and r.pieces == 1 and 0 < r.length <= STAGE:
        reduce_short_rows(r, &stage, first, end)
    elif r.inner == 1:
        reduce_long_rows(r, &stage, first, end)
    else:
        for unit in range(first, end):
            part = unit // strips if strips > 1 else unit
            row, column = start_of(r, part), (unit - part * strips) * r.strip
            out = r.out + (part * r.inner + column) * r.itemsize
            reduce_columns(
                r, &stage, row * r.inner + column, start_of(r, part + 1) - row, min(r.inner - column, r.strip), out
            )


cdef void prepare_reduce(Reduce* r, Launch* launch) noexcept nogil:
    cdef Int parts = r.outer * r.pieces
    cdef Int strips = 1
    if parts == 0 or r.inner == 0:
        return
    if r.inner > WHOLE:
        strips = round_up(ceil_div(r.inner, WIDEST), ceil_div(launch.threads, parts))
    r.strip = min(round_up(ceil_div(r.inner, strips), WAYS * LANES), r.inner)
    cdef Int vectors = ceil_div(min(r.length, r.piece) * r.strip * r.itemsize, VECTOR_BYTES)
    cdef Int cycles = (4 if r.inner == 1 else 60) + vectors * (r.chain.cycles + 1 if r.chain else 2)
    launch.task = <Task>reduce_part
    launch.tasks = r.tasks = task_count(launch, parts * ceil_div(r.inner, r.strip), cycles)


KERNELS = {"Reduce": <size_t>prepare_reduce}
