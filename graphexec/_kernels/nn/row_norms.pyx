"""Softmax, layer norm and RMS norm of each row, with their post-ops; and their gradients."""
from libc.math cimport INFINITY
from libc.stdint cimport uint16_t

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain_in_place
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from ..simd.scalars cimport load_narrow
from ..simd.simd cimport (
    LANES, choose, fill_floats, first_lanes, lane_maxima, lane_sums, larger, load, load_first, load_padded, load_upto,
    madd, prefetch_near, round_down, splat, square_root, store, store_upto, transpose, vf, zeros,
)
from ..simd.vmath cimport exp, exp_below_one, log1p, negative
from .channel_stats cimport deviations

cdef enum:
    TOGETHER = 2048  # elements of neighbouring rows, which stay in L1 between their passes


cdef struct Norm:
    Int kind
    double epsilon
    const float* x
    Int itemsize  # of `x`, which may hold 16-bit floats
    Int is_bfloat16
    Int stride
    Int rows
    Int columns
    PostOps post
    Int tasks


cdef struct Ahead:  # how far on the next rows lie
    Int x
    Int out


cdef inline Int rows_together(Int columns) noexcept nogil:
    """Each row takes a lane, in the sums across lanes and in what is made of them."""
    return min(max(TOGETHER // columns, 1), <Int>LANES)


cdef inline vf peaks(const float* x, Int count) noexcept nogil:
    cdef vf lowest = splat(-INFINITY), even = lowest, odd = lowest
    cdef Int at, paired = count - count % (2 * LANES)
    for at from 0 <= at < paired by 2 * LANES:
        even, odd = larger(load(x + at), even), larger(load(x + at + LANES), odd)
    for at from paired <= at < count by LANES:
        even, odd = odd, larger(load_padded(x + at, count - at, lowest), even)
    return larger(even, odd)


cdef inline vf exponentiate(const float* x, Int count, float shift, float* target, Ahead ahead) noexcept nogil:
    """Lanes whose sum is that of exp(x - shift). Its terms go to `target`. The other passes only wait for memory."""
    cdef vf term, total = zeros()
    cdef Int at, whole = count - count % LANES
    for at from 0 <= at < whole by LANES:
        prefetch_near(x + ahead.x + at)
        prefetch_near(target + ahead.out + at)
        term = exp_upto(x + at, LANES, shift)
        total = total + term
        store(target + at, term)
    if whole < count:
        term = exp_upto(x + whole, count - whole, shift)
        total = total + term
        store_upto(target + whole, term, count - whole)
    return total


cdef inline vf exponentiate_apart(const float* x, Int count, float shift, vf* ones) noexcept nogil:
    """As `exponentiate`. Terms of 1 are summed apart, in `ones`, so that they drown no small ones."""
    cdef vf term, whole = zeros(), rest = zeros()
    cdef Int at
    for at from 0 <= at < count by LANES:
        term = exp_upto(x + at, count - at, shift)
        whole, rest = whole + round_down(term), rest + (term - round_down(term))
    ones[0] = whole
    return rest


cdef inline vf exp_upto(const float* x, Int count, float shift) noexcept nogil:
    """The missing lanes are cleared afterwards, since it is slow to make a number as small as exp(-inf)."""
    if count >= LANES:
        return exp_below_one(load(x) - splat(shift))
    return choose(first_lanes(count), exp_below_one(load_padded(x, count, splat(shift)) - splat(shift)), zeros())


cdef inline vf row_means(const float* x, Int stride, Int rows, Int count, const float* centres) noexcept nogil:
    """Of the elements; or with `centres`, of their squared deviations."""
    cdef vf sums[LANES]
    cdef float centre
    cdef Int row
    for row in range(LANES):
        centre = centres[row] if centres else 0
        sums[row] = deviations(x + row * stride, count, centre, centres != NULL) if row < rows else zeros()
    return lane_sums(sums) / splat(count)


cdef inline void write_row(
    PostOps post, Int row, const float* x, Int count, float shift, float factor, float offset
) noexcept nogil:
    cdef float* out = post.out + row * post.out_stride
    cdef vf value
    cdef Int at, plain = 0 if has_epilogue(&post) else count - count % LANES
    for at from 0 <= at < plain by LANES:
        store(out + at, madd(load(x + at) - splat(shift), splat(factor), splat(offset)))
    for at from plain <= at < count by LANES:
        value = madd(load_upto(x + at, count - at) - splat(shift), splat(factor), splat(offset))
        store_upto(out + at, apply_epilogue(&post, value, row, at, count - at), count - at)


cdef void normalise_rows(const Norm* n, Int first, Int rows) noexcept nogil:
    """Each becomes (x - shift) * factor + offset, where for a softmax x is the exponential."""
    cdef float shifts[LANES]
    cdef float factors[LANES]
    cdef float offsets[LANES]
    cdef vf partial[LANES]
    cdef vf ones[LANES]
    cdef const float* x = n.x + first * n.stride
    cdef float* out = n.post.out + first * n.post.out_stride
    cdef Int row, count = n.columns, stride = n.stride, out_stride = n.post.out_stride
    cdef Ahead ahead = Ahead(rows * stride, rows * out_stride)
    store(offsets, zeros())
    if n.kind == LAYER or n.kind == RMS:
        store(shifts, row_means(x, stride, rows, count, NULL) if n.kind == LAYER else zeros())
        store(factors, splat(1) / square_root(row_means(x, stride, rows, count, shifts) + splat(n.epsilon)))
    else:
        for row in range(LANES):
            partial[row] = peaks(x + row * stride, count * (row < rows))
        store(shifts, lane_maxima(partial))
    if n.kind == SOFTMAX:
        for row in range(LANES):
            partial[row] = exponentiate(
                x + row * stride, count * (row < rows), shifts[row], out + row * out_stride, ahead
            )
        store(factors, splat(1) / lane_sums(partial))
        store(shifts, zeros())
        x, stride = out, out_stride
    elif n.kind == LOG_SOFTMAX:
        for row in range(LANES):
            partial[row] = exponentiate_apart(x + row * stride, count * (row < rows), shifts[row], ones + row)
        store(factors, splat(1))
        store(offsets, negative(log1p(lane_sums(ones) - splat(1) + lane_sums(partial))))
    for row in range(rows):
        write_row(n.post, first + row, x + row * stride, count, shifts[row], factors[row], offsets[row])


cdef void normalise_short_rows(const Norm* n, Int first, Int rows) noexcept nogil:
    """Rows that are each under a vector long are transposed."""
    cdef PostOps post = n.post
    cdef vf square[LANES]
    cdef Int count = n.columns
    cdef Unrolled i
    for i in range(LANES):
        square[i] = load_first(n.x + (first + i) * n.stride, count) if i < rows else zeros()
    transpose(square)
    normalise_lanes(n.kind, n.epsilon, square, count)
    transpose(square)
    for i in range(LANES):
        if i < rows:
            square[i] = apply_epilogue(&post, square[i], first + i, 0, count)
            store_upto(post.out + (first + i) * post.out_stride, square[i], count)


cdef inline bint is_staged(const Norm* n) noexcept nogil:
    """Whether the chain takes its rows from scratch, since the result is not float32 or is still to be read."""
    return n.post.chain and not n.post.in_place


cdef inline void widen_rows(Norm n, Int first, Int rows, float* out) noexcept nogil:
    cdef const uint16_t* x
    cdef Int row, at, count = n.columns
    for row in range(rows):
        x = <const uint16_t*>n.x + (first + row) * n.stride
        for at from 0 <= at < count by LANES:
            prefetch_near(x + rows * n.stride + at)
            store_upto(out + row * count + at, load_narrow(x + at, count - at, n.is_bfloat16), count - at)


cdef void normalise_part(const Norm* shared, Int index, Worker* worker) noexcept nogil:
    cdef Norm n = shared[0]
    cdef Int row, end = share(n.rows, index + 1, n.tasks), together = rows_together(n.columns)
    for row from share(n.rows, index, n.tasks) <= row < end by together:
        if n.itemsize == 2:
            widen_rows(shared[0], row, min(end - row, together), <float*>worker.scratch)
            n.x, n.stride = <float*>worker.scratch - row * n.columns, n.columns
        if is_staged(&n):
            n.post.out, n.post.out_stride = <float*>worker.scratch - row * n.columns, n.columns
        (normalise_short_rows if n.columns < LANES else normalise_rows)(&n, row, min(end - row, together))
        run_chain_in_place(&n.post, row, min(end - row, together), 0, n.columns)


cdef void prepare_norm(Norm* n, Launch* launch) noexcept nogil:
    cdef Int cycles = 15 + ceil_div(n.columns, LANES) * (6 if n.kind == LAYER or n.kind == RMS else 14)
    launch.task = <Task>normalise_part
    launch.tasks = n.tasks = task_count(launch, n.rows if n.columns else 0, cycles)
    if n.columns and (is_staged(n) or n.itemsize == 2):
        launch.scratch = 4 * n.columns * rows_together(n.columns)


cdef struct NormGradient:
    Int kind
    double epsilon
    const float* upstream
    Int upstream_stride
    const float* known  # the result of a softmax, or the operand of a norm
    Int known_stride
    const float* gain  # a row that multiplies `upstream`, if any
    float* out  # or NULL
    float* of_gain  # if given, it gets a row from each segment of the rows
    Int segment
    Int rows
    Int columns
    Int tasks


cdef inline vf gained(const NormGradient* n, Int row, Int at, Int count) noexcept nogil:
    cdef vf g = load_upto(n.upstream + row * n.upstream_stride + at, count)
    return g * load_upto(n.gain + at, count) if n.gain else g


cdef struct RowTerms:  # a norm's gradient is (g - level - (x - centre) * slope) * factor; each row has a lane
    float centre[LANES]
    float level[LANES]
    float slope[LANES]
    float factor[LANES]


cdef struct RowSums:
    vf total
    vf product
    vf square


cdef inline void add_vector(const NormGradient* n, Int row, Int at, Int count, vf centre, RowSums* sums) noexcept nogil:
    cdef const float* known = n.known + row * n.known_stride + at
    cdef vf g = gained(n, row, at, count)
    cdef vf x = load_padded(known, count, centre) - centre if n.kind == LAYER else load_upto(known, count)
    if n.out:  # so that this pass keeps the memory busy too
        prefetch_near(n.out + row * n.columns + at)
    sums[0] = RowSums(sums.total + g, madd(g, x, sums.product), madd(x, x, sums.square))


cdef inline void sum_rows(const NormGradient* n, Int first, Int rows, RowTerms* terms) noexcept nogil:
    cdef vf totals[LANES]
    cdef vf products[LANES]
    cdef vf squares[LANES]
    cdef const float* known = n.known + first * n.known_stride
    cdef Int row, at, count = n.columns, whole = count - count % LANES
    cdef vf centre, factor
    cdef RowSums sums
    store(terms.centre, row_means(known, n.known_stride, rows, count, NULL) if n.kind == LAYER else zeros())
    for row in range(LANES):
        centre, sums = splat(terms.centre[row]), RowSums(zeros(), zeros(), zeros())
        if row < rows:
            for at from 0 <= at < whole by LANES:
                add_vector(n, first + row, at, LANES, centre, &sums)
            if whole < count:
                add_vector(n, first + row, whole, count - whole, centre, &sums)
        totals[row], products[row], squares[row] = sums.total, sums.product, sums.square
    if n.kind == SOFTMAX:
        store(terms.slope, lane_sums(products))
    elif n.kind == LOG_SOFTMAX:
        store(terms.level, lane_sums(totals))
    else:
        factor = splat(1) / square_root(lane_sums(squares) / splat(count) + splat(n.epsilon))
        store(terms.factor, factor)
        store(terms.level, lane_sums(totals) / splat(count) if n.kind == LAYER else zeros())
        store(terms.slope, lane_sums(products) * (factor * factor / splat(count)))


cdef inline void write_vector(
    const NormGradient* n, Int row, Int at, Int count, const RowTerms* terms, Int lane, Int ahead
) noexcept nogil:
    """This row is in the cache by now, so meanwhile it fetches the one that is so many `ahead`."""
    cdef vf g = gained(n, row, at, count), x = load_upto(n.known + row * n.known_stride + at, count)
    prefetch_near(n.upstream + (row + ahead) * n.upstream_stride + at)
    prefetch_near(n.known + (row + ahead) * n.known_stride + at)
    if n.kind == SOFTMAX:
        g = x * (g - splat(terms.slope[lane]))
    elif n.kind == LOG_SOFTMAX:
        g = madd(exp(x), splat(-terms.level[lane]), g)
    else:
        g = madd(splat(terms.centre[lane]) - x, splat(terms.slope[lane]), g - splat(terms.level[lane]))
        g = g * splat(terms.factor[lane])
    store_upto(n.out + row * n.columns + at, g, count)


cdef inline void write_gradient(
    const NormGradient* n, Int row, const RowTerms* terms, Int lane, Int ahead
) noexcept nogil:
    cdef Int at, whole = n.columns - n.columns % LANES
    for at from 0 <= at < whole by LANES:
        write_vector(n, row, at, LANES, terms, lane, ahead)
    if whole < n.columns:
        write_vector(n, row, whole, n.columns - whole, terms, lane, ahead)


cdef inline void add_to_gain_gradient(
    const NormGradient* n, Int row, const RowTerms* terms, Int lane, float* sums, Int ahead
) noexcept nogil:
    cdef const float* upstream = n.upstream + row * n.upstream_stride
    cdef const float* known = n.known + row * n.known_stride
    cdef Int at, left
    cdef vf y, centre = splat(terms.centre[lane]), factor = splat(terms.factor[lane])
    for at from 0 <= at < n.columns by LANES:
        if not n.out:
            prefetch_near(upstream + ahead * n.upstream_stride + at)
            prefetch_near(known + ahead * n.known_stride + at)
        left = n.columns - at
        y = (load_upto(known + at, left) - centre) * factor
        store_upto(sums + at, madd(load_upto(upstream + at, left), y, load_upto(sums + at, left)), left)


cdef inline void differentiate_rows(
    const NormGradient* shared, Int kind, Int first, Int end, float* sums
) noexcept nogil:
    cdef NormGradient n = shared[0]  # a copy, which no store can alias
    n.kind = kind
    cdef RowTerms terms
    cdef Int row, rows, together = rows_together(n.columns)
    while first < end:
        rows = min(end - first, together)
        sum_rows(&n, first, rows, &terms)
        for row in range(rows):
            if sums:
                add_to_gain_gradient(&n, first + row, &terms, row, sums, rows)
            if n.out:
                write_gradient(&n, first + row, &terms, row, rows)
        first += rows


cdef void differentiate_part(const NormGradient* n, Int index, Worker* worker) noexcept nogil:
    cdef Int first = share(n.rows, index, n.tasks), end = share(n.rows, index + 1, n.tasks)
    if n.kind == SOFTMAX:  # as a constant, the kind drops the sums that it does not need
        differentiate_rows(n, SOFTMAX, first, end, NULL)
    elif n.kind == LAYER:
        differentiate_rows(n, LAYER, first, end, NULL)
    else:
        differentiate_rows(n, n.kind, first, end, NULL)


cdef void sum_segments(const NormGradient* n, Int index, Worker* worker) noexcept nogil:
    cdef Int segment, first, end, segments = ceil_div(n.rows, n.segment)
    cdef float* sums
    for segment in range(share(segments, index, n.tasks), share(segments, index + 1, n.tasks)):
        sums = n.of_gain + segment * n.columns
        fill_floats(sums, zeros(), n.columns)
        first, end = segment * n.segment, min((segment + 1) * n.segment, n.rows)
        if n.kind == LAYER:
            differentiate_rows(n, LAYER, first, end, sums)
        else:
            differentiate_rows(n, RMS, first, end, sums)


cdef void prepare_norm_gradient(NormGradient* n, Launch* launch) noexcept nogil:
    cdef Int rows = max(n.segment, 1), cycles = rows * (20 + 10 * ceil_div(n.columns, LANES))
    launch.task = <Task>sum_segments if n.segment else <Task>differentiate_part
    launch.tasks = n.tasks = task_count(launch, ceil_div(n.rows, rows) if n.columns else 0, cycles)


KERNELS = {"Norm": <size_t>prepare_norm, "NormGradient": <size_t>prepare_norm_gradient}
