"""Finds the best elements along an axis: the one extreme, or the top few in order. The floor is one read of them."""
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport (
    LANES, choose, from_bits, is_at_most, is_equal, is_less, is_unequal, lane_bits, lane_max, larger, load, load_padded,
    load_upto, lowest_bit, splat, splat_int, store, vf,
)

cdef enum:
    BLOCK = 16 * LANES  # elements between two looks at the best so far
    FEW_ENTRIES = 96  # up to here, comparing every pair beats a radix sort


cdef struct ArgExtreme:  # along the middle axis
    const char* x
    Int outer
    Int length
    Int inner
    Int smallest
    Int integers  # int64, not float32
    Int* out
    Int tasks  # derived


cdef inline Int first_nan_or(const float* x, Int length, float value) noexcept nogil:
    cdef Int at, hits
    cdef vf v
    for at from 0 <= at < length by LANES:
        v = load_upto(x + at, length - at)
        hits = lane_bits(is_equal(v, splat(value))) | lane_bits(is_unequal(v, v))
        if hits:
            return at + lowest_bit(hits)
    return 0


cdef Int extreme_of_row(const float* x, Int length, float sign) noexcept nogil:
    """Find the best block, then the element in it."""
    cdef Int block, at, end, winner = 0, nans
    cdef float best = -INFINITY
    cdef vf peak, v
    for block from 0 <= block < length by BLOCK:
        peak, nans, end = splat(-INFINITY), 0, min(block + BLOCK, length)
        for at from block <= at < end by LANES:
            v = load_padded(x + at, end - at, splat(-INFINITY * sign)) * splat(sign)
            peak, nans = larger(peak, v), nans | lane_bits(is_unequal(v, v))
        if nans:
            return block + first_nan_or(x + block, end - block, NAN)
        if lane_bits(is_less(splat(best), peak)):
            best, winner = lane_max(peak), block
    return winner + first_nan_or(x + winner, length - winner, best * sign)


cdef void extremes_of_columns(const float* x, Int length, Int stride, Int count, float sign, Int* out) noexcept nogil:
    """Of up to BLOCK columns."""
    cdef float best[BLOCK]
    cdef uint32_t winners[BLOCK]
    cdef Int row, at
    cdef vf v, old, winner
    for row in range(length):
        for at from 0 <= at < count by LANES:
            v, winner = load_upto(x + row * stride + at, count - at) * splat(sign), from_bits(splat_int(row))
            if row:
                old = load(best + at)
                winner = choose(is_at_most(v, old), load(<float*>winners + at), winner)
                winner = choose(is_equal(old, old), winner, load(<float*>winners + at))
                v = choose(is_equal(old, old), larger(old, v), old)
            store(best + at, v)
            store(<float*>winners + at, winner)
    for at in range(count):
        out[at] = winners[at]


cdef Int extreme_of_integers(const int64_t* x, Int length, Int stride, bint smallest) noexcept nogil:
    cdef Int at, winner = 0
    cdef int64_t flip = -smallest, best = x[0] ^ flip
    for at in range(1, length):
        if x[at * stride] ^ flip > best:
            best, winner = x[at * stride] ^ flip, at
    return winner


cdef void find_extremes(const ArgExtreme* f, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, column, start, count, at, strips = ceil_div(f.inner, BLOCK)
    cdef float sign = -1 if f.smallest else 1
    cdef Int* out
    for unit in range(share(f.outer * strips, index, f.tasks), share(f.outer * strips, index + 1, f.tasks)):
        if f.inner == 1 and not f.integers:
            f.out[unit] = extreme_of_row(<const float*>f.x + unit * f.length, f.length, sign)
            continue
        column = unit % strips * BLOCK
        start, count = unit // strips * f.length * f.inner + column, min(f.inner - column, <Int>BLOCK)
        out = f.out + unit // strips * f.inner + column
        if f.integers:
            for at in range(count):
                out[at] = extreme_of_integers(<const int64_t*>f.x + start + at, f.length, f.inner, f.smallest)
        else:
            extremes_of_columns(<const float*>f.x + start, f.length, f.inner, count, sign, out)


cdef void prepare_arg_extreme(ArgExtreme* f, Launch* launch) noexcept nogil:
    cdef Int vectors = ceil_div(f.length * min(f.inner, <Int>BLOCK), LANES)
    f.tasks = task_count(launch, f.outer * ceil_div(f.inner, BLOCK), 16 + 2 * vectors)
    launch.task, launch.tasks = <Task>find_extremes, f.tasks


cdef struct TopK:
    const float* x
    Int rows
    Int length
    Int count
    Int smallest
    float* values
    Int* indices
    # Derived:
    Int capacity  # of the list of candidates
    Int tasks


cdef inline uint64_t entry_of(const float* row, Int at, bint smallest) noexcept nogil:
    """A key that is lower for a better element, above its position."""
    cdef float x = row[at] + <float>0  # -0 becomes 0
    cdef uint32_t bits
    memcpy(&bits, &x, 4)
    bits = bits ^ (-(bits >> 31) | <uint32_t>0x80000000) if x == x else <uint32_t>0xffffffff
    return <uint64_t>(bits if smallest else ~bits) << 32 | at


cdef void sort_entries(uint64_t* entries, uint64_t* spare, Int count) noexcept nogil:
    """Entries with equal keys must be in order already."""
    cdef uint32_t starts[4][256]
    cdef uint32_t total
    cdef Int i, j, rank, digit
    if count == 1:
        return
    if count <= FEW_ENTRIES:
        memcpy(spare, entries, count * 8)
        for i in range(count):
            rank = 0
            for j in range(count):
                rank += spare[j] < spare[i]
            entries[rank] = spare[i]
        return
    memset(starts, 0, sizeof(starts))
    for i in range(count):
        for digit in range(4):
            starts[digit][entries[i] >> 32 + 8 * digit & 255] += 1
    for digit in range(4):
        total = 0
        for i in range(256):
            starts[digit][i], total = total, total + starts[digit][i]
        for i in range(count):
            j = entries[i] >> 32 + 8 * digit & 255
            spare[starts[digit][j]] = entries[i]
            starts[digit][j] += 1
        entries, spare = spare, entries


cdef vf first_bar(const TopK* f, const float* row, vf sign, uint64_t* entries) noexcept nogil:
    """A level that enough elements reach, and few more: deal them into hands, and rank the best of each."""
    cdef Int hand, at, hands = round_up(2 * f.count, LANES)
    cdef float* peaks = <float*>(entries + 2 * (f.capacity + LANES))
    cdef vf v, peak = splat(-INFINITY)
    for hand from 0 <= hand < hands by LANES:
        peak = splat(-INFINITY)
        for at from hand <= at < f.length by hands:
            v = load_padded(row + at, f.length - at, splat(NAN)) * sign
            peak = larger(peak, choose(is_equal(v, v), v, splat(-INFINITY)))
        store(peaks + hand, peak)
    if f.count == 1:
        return splat(lane_max(peak))
    for hand in range(hands):
        entries[hand] = entry_of(peaks, hand, False)
    sort_entries(entries, entries + f.capacity + LANES, hands)
    return splat(peaks[<uint32_t>entries[f.count - 1]])


cdef void list_top(const TopK* f, const float* row, uint64_t* entries) noexcept nogil:
    """List the candidates, and sort them. If ties fill the list, only what beats the last to be kept is one."""
    cdef Int at, hits, listed = 0
    cdef vf v, sign = splat(-1 if f.smallest else 1)
    cdef vf bar = first_bar(f, row, sign, entries) if f.length > 2 * f.count else splat(-INFINITY)
    cdef bint takes_ties = True
    for at from 0 <= at < f.length by LANES:
        if listed >= f.capacity:
            sort_entries(entries, entries + f.capacity + LANES, listed)
            listed, bar, takes_ties = f.count, splat(row[<uint32_t>entries[f.count - 1]]) * sign, False
        v = load_upto(row + at, f.length - at) * sign
        hits = ~lane_bits(is_less(v, bar) if takes_ties else is_at_most(v, bar))
        hits &= (1 << min(f.length - at, <Int>LANES)) - 1
        while hits:
            entries[listed] = entry_of(row, at + lowest_bit(hits), f.smallest)
            listed, hits = listed + 1, hits & hits - 1
    sort_entries(entries, entries + f.capacity + LANES, listed)


cdef void find_tops(const TopK* f, Int index, Worker* worker) noexcept nogil:
    cdef uint64_t* entries = <uint64_t*>worker.scratch
    cdef Int row, place, at
    for row in range(share(f.rows, index, f.tasks), share(f.rows, index + 1, f.tasks)):
        list_top(f, f.x + row * f.length, entries)
        for place in range(f.count):
            at = <uint32_t>entries[place]
            f.indices[row * f.count + place], f.values[row * f.count + place] = at, f.x[row * f.length + at]


cdef void prepare_top_k(TopK* f, Launch* launch) noexcept nogil:
    if f.count:
        f.capacity = min(max(3 * f.count, 16), f.length)
        f.tasks = task_count(launch, f.rows, 4 * f.length // LANES + 20 * f.capacity)
        launch.task, launch.tasks, launch.scratch = <Task>find_tops, f.tasks, (8 + 8 + 4) * (f.capacity + LANES)


KERNELS = {"ArgExtreme": <size_t>prepare_arg_extreme, "TopK": <size_t>prepare_top_k}
