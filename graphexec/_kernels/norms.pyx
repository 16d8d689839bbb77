"""Softmax, layer norm and RMS norm of each row, with their post-ops; and their gradients."""
from libc.math cimport INFINITY, log1pf, sqrtf

from .chain cimport PostOps, apply_tail, run_chain_in_place
from .kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from .simd cimport (
    LANES, lane_max, lane_sum, larger, load, load_first, load_padded, load_upto, madd, prefetch_near, round_down,
    splat, store_upto, transpose, vf, zeros,
)
from .vmath cimport exp

cpdef enum Normalisation:
    SOFTMAX
    LOG_SOFTMAX
    LAYER
    RMS

cdef enum:
    WAYS = 4  # independent sums, to hide the latency of addition
    ROWS_TOGETHER = 4  # so that one row's reduction overlaps the next one's loop
    LONG_ROW = 2048  # several such would push each other out of the cache between their passes


cdef struct Norm:
    Int kind
    double epsilon
    const float* x
    Int stride
    Int rows
    Int columns
    PostOps post
    Int tasks


cdef inline float moment(const float* x, Int count, float centre, bint squared) noexcept nogil:
    """The mean of x - centre, or of its square."""
    cdef vf totals[WAYS]
    cdef vf gap, middle = splat(centre)
    cdef Int way, at = 0
    for way in range(WAYS):
        totals[way] = zeros()
    while at + WAYS * LANES <= count:
        for way in range(WAYS):
            gap = load(x + at + way * LANES) - middle
            totals[way] = madd(gap, gap, totals[way]) if squared else totals[way] + gap
        at += WAYS * LANES
    while at < count:
        gap = load_padded(x + at, count - at, middle) - middle
        totals[0] = madd(gap, gap, totals[0]) if squared else totals[0] + gap
        at += LANES
    return lane_sum((totals[0] + totals[1]) + (totals[2] + totals[3])) / count


cdef inline float peak(const float* x, Int count) noexcept nogil:
    cdef vf result = splat(-INFINITY)
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        result = larger(load_padded(x + i * LANES, count - i * LANES, splat(-INFINITY)), result)
    return lane_max(result)


cdef inline float exponentiate(const float* x, Int count, float shift, float* target) noexcept nogil:
    """The sum of exp(x - shift). Its terms go to `target`."""
    cdef vf term, total = zeros()
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        term = exp(load_padded(x + i * LANES, count - i * LANES, splat(-INFINITY)) - splat(shift))
        total = total + term
        store_upto(target + i * LANES, term, count - i * LANES)
    return lane_sum(total)


cdef inline float log_total(const float* x, Int count, float largest) noexcept nogil:
    """The log of the sum of exp(x - largest). Terms of 1 are summed apart, so that they drown no small ones."""
    cdef vf term, ones = zeros(), rest = zeros()
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        term = exp(load_padded(x + i * LANES, count - i * LANES, splat(-INFINITY)) - splat(largest))
        ones = ones + round_down(term)
        rest = rest + (term - round_down(term))
    return log1pf(lane_sum(ones) - 1 + lane_sum(rest))


cdef inline void write_row(
    PostOps post, Int row, const float* x, Int count, float shift, float factor, float offset
) noexcept nogil:
    cdef float* out = post.out + row * post.out_stride
    cdef vf value
    cdef Int i, at
    for i in range(ceil_div(count, LANES)):
        at = i * LANES
        value = madd(load_upto(x + at, count - at) - splat(shift), splat(factor), splat(offset))
        store_upto(out + at, apply_tail(&post, value, row, at, count - at), count - at)


cdef void normalise_rows(const Norm* n, Int first, Int rows) noexcept nogil:
    cdef float shifts[ROWS_TOGETHER]
    cdef float spreads[ROWS_TOGETHER]
    cdef const float* x = n.x + first * n.stride
    cdef float* out = n.post.out + first * n.post.out_stride
    cdef Int row, count = n.columns
    for row in range(rows):
        if n.kind == LAYER:
            shifts[row] = moment(x + row * n.stride, count, 0, False)
        else:
            shifts[row] = 0 if n.kind == RMS else peak(x + row * n.stride, count)
    for row in range(rows):
        if n.kind == LAYER or n.kind == RMS:
            spreads[row] = sqrtf(moment(x + row * n.stride, count, shifts[row], True) + <float>n.epsilon)
        elif n.kind == SOFTMAX:
            spreads[row] = exponentiate(x + row * n.stride, count, shifts[row], out + row * n.post.out_stride)
        else:
            spreads[row] = log_total(x + row * n.stride, count, shifts[row])
    for row in range(rows):
        if n.kind == SOFTMAX:
            write_row(n.post, first + row, out + row * n.post.out_stride, count, 0, 1 / spreads[row], 0)
        elif n.kind == LOG_SOFTMAX:
            write_row(n.post, first + row, x + row * n.stride, count, shifts[row], 1, -spreads[row])
        else:
            write_row(n.post, first + row, x + row * n.stride, count, shifts[row], 1 / spreads[row], 0)


cdef void softmax_short_rows(const Norm* n, Int first, Int rows) noexcept nogil:
    """Up to LANES rows that are each under a vector long, with a lane for each row."""
    cdef PostOps post = n.post
    cdef vf square[LANES]
    cdef vf largest = splat(-INFINITY), total = zeros()
    cdef Int count = n.columns
    cdef Unrolled i
    for i in range(LANES):
        square[i] = load_first(n.x + (first + i) * n.stride, count) if i < rows else zeros()
    transpose(square)
    for i in range(LANES):
        if i < count:
            largest = larger(square[i], largest)
    for i in range(LANES):
        if i < count:
            square[i] = exp(square[i] - largest)
            total = total + square[i]
    total = splat(1) / total
    for i in range(LANES):
        square[i] = square[i] * total
    transpose(square)
    for i in range(LANES):
        if i < rows:
            square[i] = apply_tail(&post, square[i], first + i, 0, count)
            store_upto(post.out + (first + i) * post.out_stride, square[i], count)


cdef inline Int rows_together(Int columns) noexcept nogil:
    return 1 if columns > LONG_ROW else ROWS_TOGETHER


cdef void normalise_part(const Norm* n, Int index, Worker* worker) noexcept nogil:
    cdef Int row = share(n.rows, index, n.tasks), end = share(n.rows, index + 1, n.tasks), rows
    cdef bint by_lanes = n.kind == SOFTMAX and n.columns < LANES
    while row < end:
        rows = min(end - row, <Int>LANES if by_lanes else rows_together(n.columns))
        if by_lanes:
            softmax_short_rows(n, row, rows)
        else:
            normalise_rows(n, row, rows)
        run_chain_in_place(&n.post, row, rows, 0, n.columns)
        row += rows


cdef void prepare_norm(Norm* n, Launch* launch) noexcept nogil:
    cdef Int cycles = 30 + ceil_div(n.columns, LANES) * (6 if n.kind == LAYER or n.kind == RMS else 14)
    launch.task = <Task>normalise_part
    launch.tasks = n.tasks = task_count(launch, n.rows if n.columns else 0, cycles)


cdef struct NormGradient:
    Int kind
    double epsilon
    const float* upstream
    Int upstream_stride
    const float* known  # the result of a softmax, or the operand of a norm
    Int known_stride
    const float* gain  # a row that multiplies `upstream`, if any
    float* out
    Int rows
    Int columns
    Int tasks


cdef inline vf gained(const NormGradient* n, Int row, Int at) noexcept nogil:
    cdef vf g = load_upto(n.upstream + row * n.upstream_stride + at, n.columns - at)
    return g * load_upto(n.gain + at, n.columns - at) if n.gain else g


cdef struct RowTerms:  # a norm's gradient is (g - level - (x - centre) * slope) * factor
    float centre
    float level
    float slope
    float factor


cdef inline void sum_row(const NormGradient* n, Int row, RowTerms* terms) noexcept nogil:
    cdef Int i, at, count = n.columns
    cdef vf g, x, centre = splat(terms.centre), total = zeros(), products = zeros(), squares = zeros()
    for i in range(ceil_div(count, LANES)):
        at = i * LANES
        g, x = gained(n, row, at), load_padded(n.known + row * n.known_stride + at, count - at, centre) - centre
        total, products, squares = total + g, madd(g, x, products), madd(x, x, squares)
    terms.level, terms.slope, terms.factor = lane_sum(total), lane_sum(products), 1
    if n.kind == LAYER or n.kind == RMS:
        terms.factor = 1 / sqrtf(lane_sum(squares) / count + <float>n.epsilon)
        terms.level = terms.level / count if n.kind == LAYER else 0
        terms.slope *= terms.factor * terms.factor / count


cdef inline void write_gradient(const NormGradient* n, Int row, RowTerms terms, Int ahead) noexcept nogil:
    """This row is in the cache by now, so meanwhile it fetches the one that is so many `ahead`."""
    cdef Int i, at, count = n.columns
    cdef vf g, x
    for i in range(ceil_div(count, LANES)):
        at = i * LANES
        prefetch_near(n.upstream + (row + ahead) * n.upstream_stride + at)
        prefetch_near(n.known + (row + ahead) * n.known_stride + at)
        prefetch_near(n.out + (row + ahead) * count + at)
        g, x = gained(n, row, at), load_upto(n.known + row * n.known_stride + at, count - at)
        if n.kind == SOFTMAX:
            g = x * (g - splat(terms.slope))
        elif n.kind == LOG_SOFTMAX:
            g = madd(exp(x), splat(-terms.level), g)
        else:
            g = madd(x - splat(terms.centre), splat(-terms.slope), g - splat(terms.level)) * splat(terms.factor)
        store_upto(n.out + row * count + at, g, count - at)


cdef inline void differentiate_rows(const NormGradient* shared, Int index, Int kind) noexcept nogil:
    cdef NormGradient n = shared[0]  # a copy, which no store can alias
    n.kind = kind
    cdef RowTerms terms[ROWS_TOGETHER]
    cdef Int first = share(n.rows, index, n.tasks), end = share(n.rows, index + 1, n.tasks), row, rows
    while first < end:
        rows = min(end - first, rows_together(n.columns))
        for row in range(rows):
            terms[row].centre = 0
            if n.kind == LAYER:
                terms[row].centre = moment(n.known + (first + row) * n.known_stride, n.columns, 0, False)
        for row in range(rows):
            sum_row(&n, first + row, terms + row)
        for row in range(rows):
            write_gradient(&n, first + row, terms[row], rows)
        first += rows


cdef void differentiate_part(const NormGradient* n, Int index, Worker* worker) noexcept nogil:
    if n.kind == SOFTMAX:  # as a constant, this drops two of the three sums
        differentiate_rows(n, index, SOFTMAX)
    else:
        differentiate_rows(n, index, n.kind)


cdef void prepare_norm_gradient(NormGradient* n, Launch* launch) noexcept nogil:
    launch.task = <Task>differentiate_part
    launch.tasks = n.tasks = task_count(launch, n.rows if n.columns else 0, 60 + 10 * ceil_div(n.columns, LANES))


KERNELS = {"Norm": <size_t>prepare_norm, "NormGradient": <size_t>prepare_norm_gradient}
