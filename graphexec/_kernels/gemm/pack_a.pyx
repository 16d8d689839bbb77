"""Brings each block of each row of A to the norm of B's columns, for the paired and the int16 microkernels, or cuts it
into slices for AMX.

A row that holds Inf or NaN, or has too little spread for the pair trick, is set aside to be multiplied plainly. So
what becomes of a row never depends on its neighbours. The others close ranks, but for AMX zeros take its place.
"""
from ..runtime.kernel cimport ceil_div
from ..simd.simd cimport (
    any_lane, choose, copy_floats, dot16, fill_floats, from_bits, is_equal, is_less, lane_maxima, lane_sums,
    lane_totals, larger, larger_magnitude, load_upto, madd, pack_shorts, round_to_int, splat, splat_int,
    square_root, store, subtract32, vf, zeros,
)
from ..simd.vmath cimport power_of_two_below
from .amx_split cimport FLOAT_SLICES, store_float_slices, store_short_slices
from .microkernel cimport SCALED_ROWS, paired_chunks
from .spread cimport RowNorms, row_norms
from .pack_b cimport INT16, SHORT_NORM, SHORT_PEAK, block_depth, row_spread


cdef struct Group:  # up to LANES rows of one block
    const float* source
    Int source_stride
    const float* sizes
    const float* balance
    float* target  # the block's
    Int stride
    Int place  # of its first row, among those of the block that are not set aside
    Int count
    Int depth


cdef Rows scaled_rows(const Panels* b, float* memory, Int capacity) noexcept nogil:
    """Room for `capacity` rows, in `scaled_floats` of memory."""
    capacity = round_up(capacity, LANES)
    cdef Int stride = scaled_stride(b), entries = b.blocks * capacity
    cdef float* data = memory + 3 * entries + round_up(b.blocks, LANES)
    cdef int32_t* indices = <int32_t*>memory + 2 * entries
    cdef AsideRows aside = AsideRows(indices + entries, indices, data + entries * stride)
    return Rows(data, 0, stride, capacity * stride, memory, memory + entries, capacity, aside)


cdef inline vf element(const Group* g, const float* row, Int k, Int count, bint balanced) noexcept nogil:
    return load_upto(row + k, count) * load_upto(g.balance + k, count) if balanced else load_upto(row + k, count)


cdef inline vf measure(const Group* g, bint balanced, vf* peaks) noexcept nogil:
    """Each row's sum of squares and its largest magnitude."""
    cdef vf squares[LANES]
    cdef vf largest[LANES]
    cdef vf x, y, even, odd, peak
    cdef const float* source
    cdef Int row, k
    for row in range(g.count):
        source, k = g.source + row * g.source_stride, 0
        even = odd = peak = zeros()
        while k + 2 * LANES <= g.depth:
            x, y = element(g, source, k, LANES, balanced), element(g, source, k + LANES, LANES, balanced)
            even, odd, peak = madd(x, x, even), madd(y, y, odd), larger(peak, larger_magnitude(x, y))
            k += 2 * LANES
        while k < g.depth:
            x = element(g, source, k, g.depth - k, balanced)
            even, peak = madd(x, x, even), larger_magnitude(peak, x)
            k += LANES
        squares[row], largest[row] = even + odd, peak
    for row in range(g.count, LANES):
        squares[row] = largest[row] = splat(1)
    peaks[0] = lane_maxima(largest)
    return lane_sums(squares)


cdef inline vf where_in_range(vf scales, vf squares, vf magnitudes) noexcept nogil:
    """A row's squares must neither overflow nor vanish, unless it is all zeros."""
    scales = choose(is_less(squares, splat(1e30)), scales, splat(-1))
    return choose(is_less(squares, splat(1e-28)), choose(is_equal(magnitudes, zeros()), zeros(), splat(-1)), scales)


cdef inline vf short_scales(const Group* g, bint balanced) noexcept nogil:
    """What to divide each row by, or -1 to set it aside."""
    cdef vf peaks, squares = measure(g, balanced, &peaks)
    cdef vf scales = larger(square_root(squares) * splat(1.0 / SHORT_NORM), peaks * splat(1.0 / SHORT_PEAK))
    if balanced and any_lane(is_less(squares, splat(1e-28))):
        measure(g, False, &peaks)
    return where_in_range(scales, squares, peaks)


cdef inline vf paired_scales(const Group* g, float spread) noexcept nogil:
    """Likewise."""
    cdef RowNorms rows
    if g.sizes:
        rows = row_norms(g.source, g.source_stride, g.count, g.depth, g.sizes, NULL)
    else:
        rows = row_norms(g.source, g.source_stride, g.count, g.depth, NULL, NULL)
    cdef vf norms = square_root(rows.energy)
    cdef vf scales = choose(is_less(norms * splat(spread), rows.magnitude), power_of_two_below(norms), splat(-1))
    if g.sizes and any_lane(is_less(rows.energy, splat(1e-28))):
        measure(g, False, &rows.magnitude)
    return where_in_range(scales, rows.energy, rows.magnitude)


cdef inline vf scaled_words(
    const Group* g, const float* row, Int k, Int count, vf factor, bint shorts, bint balanced
) noexcept nogil:
    """A vector of words, from the `count` elements that remain at `k`."""
    cdef vf low = element(g, row, k, count, balanced) * factor, high = zeros()
    if not shorts:
        return low
    if count > LANES:
        high = element(g, row, k + LANES, count - LANES, balanced) * factor
    return from_bits(pack_shorts(round_to_int(low), round_to_int(high)))


cdef inline float* first_chunk(const Group* g, Int place) noexcept nogil:
    return g.target + (place - place % SCALED_ROWS) * g.stride + place % SCALED_ROWS * CHUNK


cdef inline vf write_row(const Group* g, Int row, Int place, vf factor, bint shorts, bint balanced) noexcept nogil:
    """Returns the products of its pairs."""
    cdef const float* source = g.source + row * g.source_stride
    cdef float* target = first_chunk(g, place)
    cdef Int i, k = 0, span = 2 * LANES if shorts else LANES
    cdef vf words[3]
    cdef vf products = zeros()
    while k + 3 * span <= g.depth:
        for i in range(3):
            words[i] = scaled_words(g, source, k + i * span, span, factor, shorts, balanced)
            store(target + i * LANES, words[i])
        products = dot16(words[0], words[1], products) if shorts else madd(words[0], words[1], products)
        k, target = k + 3 * span, target + SCALED_ROWS * CHUNK
    for i in range(3):
        if k + i * span < g.depth:
            words[i] = scaled_words(g, source, k + i * span, g.depth - k - i * span, factor, shorts, balanced)
            store(target + i * LANES, words[i])
        else:
            words[i] = zeros()
    if shorts and paired_chunks(ceil_div(g.depth - k, 2), True):
        products = dot16(words[0], words[1], products)
    return products


cdef void clear_row(const Group* g, Int place) noexcept nogil:
    cdef Int chunk
    for chunk in range(g.stride // CHUNK):
        fill_floats(first_chunk(g, place) + chunk * SCALED_ROWS * CHUNK, zeros(), CHUNK)


cdef inline vf scale_group(
    Group group, vf scale, float* scales, float* terms, bint shorts, bint balanced
) noexcept nogil:
    """Returns `scale`."""
    cdef const Group* g = &group
    cdef float divisors[LANES]
    cdef float factors[LANES]
    cdef vf products[LANES]
    cdef Int row, kept = 0
    store(divisors, scale)
    store(factors, choose(is_less(zeros(), scale), splat(1) / scale, zeros()))
    for row in range(LANES):
        products[row] = zeros()
    for row in range(g.count):
        if divisors[row] < 0:
            continue
        if factors[row]:
            products[kept] = write_row(g, row, g.place + kept, splat(factors[row]), shorts, balanced)
        else:
            clear_row(g, g.place + kept)
        scales[kept] = divisors[row]
        kept += 1
    store(
        terms, from_bits(subtract32(splat_int(0), lane_totals(products))) if shorts else zeros() - lane_sums(products)
    )
    return scale


cdef void set_aside(const Rows* rows, const Group* g, Int block, Int first, vf scale) noexcept nogil:
    """The group's rows whose scales are negative."""
    cdef float scales[LANES]
    cdef Int row, place
    store(scales, scale)
    for row in range(g.count):
        if scales[row] < 0:
            place = block * rows.capacity + rows.aside.counts[block]
            rows.aside.counts[block] += 1
            rows.aside.indices[place] = first + row
            copy_floats(rows.aside.data + place * rows.stride, g.source + row * g.source_stride, g.depth)


cdef vf slice_floats(Group group) noexcept nogil:
    """Only the sign of a row's scale counts here. Inf has no lower slices, and a tiny value's would be flushed."""
    cdef const Group* g = &group
    cdef const float* source
    cdef float* target
    cdef float* slices = g.target + g.place * g.stride
    cdef float scales[LANES]
    cdef vf sizes[LANES]
    cdef vf first, second, size
    cdef Int row, k
    for row in range(g.count):
        source, target, size, k = g.source + row * g.source_stride, slices + row * LANES, zeros(), 0
        while k < g.depth:
            first = load_upto(source + k, g.depth - k)
            second = load_upto(source + k + LANES, g.depth - k - LANES) if g.depth - k > LANES else zeros()
            store_float_slices(target, LANES * LANES, first, second, FLOAT_SLICES)
            size = size + larger_magnitude(first, second)
            target, k = target + FLOAT_SLICES * LANES * LANES, k + 2 * LANES
        sizes[row] = size
    for row in range(g.count, LANES):
        sizes[row] = zeros()
    size = lane_sums(sizes)
    size = choose(is_less(size, splat(1e-25)), zeros() - size, choose(is_less(size, splat(1e38)), size, splat(-1)))
    store(scales, size)
    for row in range(g.count):
        for k in range(FLOAT_SLICES * ceil_div(g.depth, 2 * LANES) if scales[row] < 0 else 0):
            store(slices + (k * LANES + row) * LANES, zeros())
    return size


cdef vf slice_shorts(Group group, bint balanced) noexcept nogil:
    cdef const Group* g = &group
    cdef const float* source
    cdef float* target
    cdef float factors[LANES]
    cdef vf first, second, factor, scale = short_scales(g, balanced)
    cdef float* slices = g.target + g.place * g.stride
    cdef Int row, k
    store(factors, choose(is_less(zeros(), scale), splat(1) / scale, zeros()))
    for row in range(g.count):
        source, target, factor, k = g.source + row * g.source_stride, slices + row * LANES, splat(factors[row]), 0
        while k < g.depth:
            first, second, k = scaled_words(g, source, k, g.depth - k, factor, True, balanced), zeros(), k + 2 * LANES
            if k < g.depth:
                second = scaled_words(g, source, k, g.depth - k, factor, True, balanced)
            store_short_slices(target, LANES * LANES, first, second)
            target, k = target + 2 * LANES * LANES, k + 2 * LANES
    return scale


cdef void scale_rows(
    const Rows* rows, const Panels* b, Int first, Int count, const float* source, Int stride
) noexcept nogil:
    """Fill `count` rows from `first`, a multiple of LANES. Calls go in the order of the rows, from 0."""
    cdef Int group, block, row, place
    cdef float* scales
    cdef float* terms
    cdef vf scale
    cdef Group g
    for block in range(b.blocks if first == 0 else 0):
        rows.aside.counts[block] = 0
    for group in range(ceil_div(count, LANES)):
        for block in range(b.blocks):
            row = group * LANES
            place = first + row - (0 if b.sliced else rows.aside.counts[block])
            g = Group(
                source + row * stride + block * b.block, stride, NULL, NULL, rows.data + block * rows.block_stride,
                rows.stride, place, min(count - row, <Int>LANES), block_depth(b, block),
            )
            if b.sizes:
                g.sizes = b.sizes + block * b.block
            if b.balance:
                g.balance = b.balance + block * b.block
            scales = rows.scales + block * rows.capacity + place
            terms = rows.terms + block * rows.capacity + place
            if b.sliced:
                scale = slice_shorts(g, b.balance != NULL) if b.storage == INT16 else slice_floats(g)
                store(scales, larger(scale, zeros()))
            elif b.storage != INT16:
                scale = scale_group(g, paired_scales(&g, row_spread(b)), scales, terms, False, False)
            elif b.balance:
                scale = scale_group(g, short_scales(&g, True), scales, terms, True, True)
            else:
                scale = scale_group(g, short_scales(&g, False), scales, terms, True, False)
            if any_lane(is_less(scale, zeros())):
                set_aside(rows, &g, block, first + row, scale)
