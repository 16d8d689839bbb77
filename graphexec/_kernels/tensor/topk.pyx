"""Finds the top few elements of each row, in order, or sorts it. For a few, the floor is one read of the row."""
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, round_up, share, task_count
from ..simd.simd cimport LANES, larger, load, lowest_bit, prefetch_near, splat_int, store, vf, vi, zeros
from ..simd.typed cimport (
    DOUBLE_LANES, VECTOR_BYTES, Number, as_doubles, double_bits, flipped, hits_of, lanes_of, larger_double,
    largest_lane, load_elements, lowest, reversal, select, splat_element, typed_maximum, where_at_most, where_equal,
    where_less,
)
from .bitonic cimport bitonic_sort

# What is sorted is entries: 001, then a key's leading bits, then a position. As doubles, they are all normal numbers.
cpdef enum:
    MOST_POSITION_BITS = 29  # which leave a key 32

cdef enum:
    ENTRY_BITS = 61
    WAYS = 4  # vectors that are passed over at once
    BYTES_AHEAD = 4096  # the deal's order is not one that the hardware fetches well
    ROUNDS_AT_ONCE = 16  # of the deal, between which a hand's best stays in a register


cdef struct TopK:
    const char* x
    Int itemsize
    Int floating
    Int rows
    Int length
    Int count
    Int smallest
    char* values
    Int* indices  # NULL if they are not wanted, which is only for a whole sort
    # Derived:
    Int capacity  # of the list of candidates
    Int position_bits
    Int tasks


cdef struct Ranking:
    vf* network  # room to sort in
    Int position_bits
    Int smallest


cdef inline uint64_t key_of(Number x) noexcept nogil:
    """From the top bit down, and in the order of the numbers. NaN is largest, and -0 is 0."""
    cdef uint32_t narrow
    cdef uint64_t bits
    x += <Number>0
    if sizeof(Number) == 4:
        memcpy(&narrow, &x, 4)
        bits = <uint64_t>narrow << 32
    else:
        memcpy(&bits, &x, 8)
    if Number is float or Number is double:
        bits ^= -(bits >> 63) >> 1
        bits = bits if x == x else <uint64_t>-1 >> 1
    return bits ^ <uint64_t>1 << 63


cdef inline Int vectors_to_sort(Int count, Int lanes) noexcept nogil:
    cdef Int vectors = 2
    while vectors * lanes < count:
        vectors *= 2
    return vectors


cdef void sort_by_bits(const Ranking* r, const Number* row, uint64_t* listed, Int count, Int skipped) noexcept nogil:
    """Sort the `listed` positions by what an entry holds of their keys, after `skipped` bits. They become entries."""
    cdef uint64_t* entries = <uint64_t*>r.network
    cdef uint64_t key, at
    cdef uint64_t positions = (<uint64_t>1 << r.position_bits) - 1
    cdef uint64_t flips = 0 if r.smallest else <uint64_t>-1
    cdef Int i, lane
    cdef Int vectors = vectors_to_sort(count, DOUBLE_LANES)
    for i in range(count):
        at = listed[i] & positions
        key = (key_of(row[at]) ^ flips) << skipped >> 64 - ENTRY_BITS
        entries[i] = <uint64_t>1 << ENTRY_BITS | key & ~positions | at
    for i in range(count, vectors * DOUBLE_LANES):
        entries[i] = <uint64_t>2 << ENTRY_BITS
    bitonic_sort(r.network, vectors, 8)
    for lane in range(DOUBLE_LANES):
        for i in range(min(vectors, count - lane * vectors)):
            listed[lane * vectors + i] = entries[i * DOUBLE_LANES + lane]


cdef void rank(const Ranking* r, const Number* row, uint64_t* listed, Int count) noexcept nogil:
    """Sort the `listed` positions, best first. Wide keys that differ only past an entry's bits take a second round."""
    cdef uint64_t positions = (<uint64_t>1 << r.position_bits) - 1
    cdef Int i, end
    cdef Int start = 0
    cdef bint differ
    sort_by_bits(r, row, listed, count, 0)
    while sizeof(Number) == 8 and start < count:
        end = start + 1
        differ = False
        while end < count and listed[start] ^ listed[end] <= positions:
            differ |= row[listed[start] & positions] != row[listed[end] & positions]
            end += 1
        if differ:
            sort_by_bits(r, row, listed + start, end - start, ENTRY_BITS - r.position_bits)
        start = end
    for i in range(count):
        listed[i] &= positions


cdef inline vf raised(const Number* kind, vf peak, vf x) noexcept nogil:
    """NaN is passed over. Testing for it does not wait for `peak`, as a comparison with that would."""
    if Number is float or Number is double:
        x = select(where_equal(kind, x, x), x, lowest(kind))
        return larger(peak, x) if Number is float else double_bits(larger_double(as_doubles(peak), as_doubles(x)))
    else:
        return typed_maximum(kind, peak, x)


cdef vf first_bar(const TopK* f, const Ranking* ranking, const Number* row, uint64_t* listed) noexcept nogil:
    """A level that enough elements reach, and few more: deal them into hands, and rank the best of each."""
    cdef Int hand, at, end
    cdef Int start = 0
    cdef Int lanes = lanes_of(row)
    cdef Int hands = round_up(2 * f.count, lanes)
    cdef Number* peaks = <Number*>(listed + f.capacity + LANES)
    cdef vi flips = reversal(row, f.smallest)
    cdef vf v, peak
    while start < f.length:
        end = min(start + ROUNDS_AT_ONCE * hands, f.length)
        for hand in range(hands // lanes):
            peak = load(<float*>(peaks + hand * lanes)) if start else lowest(row)
            at = start + hand * lanes
            while at < end:
                prefetch_near(<const char*>(row + at) + BYTES_AHEAD)
                v = flipped(load_elements(row + at, end - at, flipped(lowest(row), flips)), flips)
                peak = raised(row, peak, v)
                at += hands
            store(<float*>(peaks + hand * lanes), peak)
        start = end
    if f.count == 1:
        return largest_lane(row, load(<float*>peaks))
    for hand in range(hands):
        listed[hand] = hand
    cdef Ranking largest_first = Ranking(ranking.network, ranking.position_bits, False)
    rank(&largest_first, peaks, listed, hands)
    return splat_element(peaks + listed[f.count - 1])


cdef inline bint are_all_below(const Number* x, vf bar, vi flips) noexcept nogil:
    """Of WAYS vectors."""
    cdef vi below = splat_int(-1)
    cdef Unrolled way
    for way in range(WAYS):
        below &= where_less(x, flipped(load(<const float*>x + way * LANES), flips), bar)
    return not hits_of(x, ~below, LANES)


cdef Int list_candidates(const TopK* f, const Ranking* ranking, const Number* row, uint64_t* listed) noexcept nogil:
    """Returns how many there are. If ties fill the list, only what beats the last to be kept is a candidate."""
    cdef Int hits
    cdef Int at = 0, count = 0, length = f.length, lanes = lanes_of(row)
    cdef vi flips = reversal(row, f.smallest)
    cdef vf v
    cdef vf bar = first_bar(f, ranking, row, listed)
    cdef bint takes_ties = True
    while at < length:
        if at % (WAYS * lanes) == 0 and at + WAYS * lanes <= length and are_all_below(row + at, bar, flips):
            at += WAYS * lanes
            continue
        v = flipped(load_elements(row + at, length - at, bar), flips)
        hits = hits_of(row, ~(where_less(row, v, bar) if takes_ties else where_at_most(row, v, bar)), length - at)
        while hits:
            listed[count] = at + lowest_bit(hits) * 4 // sizeof(Number)
            count += 1
            hits &= hits - 1
        if count >= f.capacity:
            rank(ranking, row, listed, count)
            count = f.count
            bar = flipped(splat_element(row + listed[count - 1]), flips)
            takes_ties = False
        at += lanes
    return count


cdef inline vi has_sign(const Number* kind, vf x) noexcept nogil:
    if sizeof(Number) == 4:
        return where_less(<const int32_t*>kind, x, zeros())
    return where_less(<const int64_t*>kind, x, zeros())


cdef bint sort_values(const Ranking* r, const Number* row, Int length, Number* out) noexcept nogil:
    """Floats need no entries. This fails on NaN and on -0, which the network would lose."""
    cdef Int i, lane
    cdef Int lanes = lanes_of(row)
    cdef Int vectors = vectors_to_sort(length, lanes)
    cdef vi sign = reversal(row, True)
    cdef vi flips = reversal(row, not r.smallest)
    cdef vi is_plain = splat_int(-1)
    cdef vf v
    cdef vf last = flipped(lowest(row), sign ^ flips)
    cdef const Number* ordered = <const Number*>r.network
    cdef Number direction = 1 if r.smallest else -1
    for i in range(vectors):
        v = load_elements(row + i * lanes, length - i * lanes, last) if i * lanes < length else last
        prefetch_near(row + length + i * lanes)
        prefetch_near(out + i * lanes)
        is_plain &= where_equal(row, v, v) & ~(where_equal(row, v, zeros()) & has_sign(row, v))
        r.network[i] = flipped(v, flips)
    if hits_of(row, ~is_plain, lanes):
        return False
    bitonic_sort(r.network, vectors, sizeof(Number))
    for lane in range(lanes):
        for i in range(min(vectors, length - lane * vectors)):
            out[lane * vectors + i] = ordered[i * lanes + lane] * direction
    return True


cdef inline Int network_bytes(const TopK* f) noexcept nogil:
    return vectors_to_sort(f.capacity + LANES, DOUBLE_LANES) * VECTOR_BYTES


cdef void find_tops_of(const TopK* f, const Number* x, Int index, Worker* worker) noexcept nogil:
    cdef Ranking ranking = Ranking(<vf*>worker.scratch, f.position_bits, f.smallest)
    cdef uint64_t* listed = <uint64_t*>(worker.scratch + network_bytes(f))
    cdef Int row, place
    cdef Int length = f.length, count = f.count
    cdef const Number* elements
    cdef Number* values
    cdef Int* indices = f.indices
    for row in range(share(f.rows, index, f.tasks), share(f.rows, index + 1, f.tasks)):
        elements = x + row * length
        values = <Number*>f.values + row * count
        if Number is float or Number is double:
            if not f.indices and sort_values(&ranking, elements, length, values):
                continue
        if f.capacity < length:
            rank(&ranking, elements, listed, list_candidates(f, &ranking, elements, listed))
        else:
            for place in range(length):
                listed[place] = place
            rank(&ranking, elements, listed, length)
        for place in range(count):
            values[place] = elements[listed[place]]
            if indices:
                indices[row * count + place] = listed[place]


cdef void find_tops(const TopK* f, Int index, Worker* worker) noexcept nogil:
    if f.floating and f.itemsize == 4:
        find_tops_of(f, <const float*>f.x, index, worker)
    elif f.floating:
        find_tops_of(f, <const double*>f.x, index, worker)
    elif f.itemsize == 4:
        find_tops_of(f, <const int32_t*>f.x, index, worker)
    else:
        find_tops_of(f, <const int64_t*>f.x, index, worker)


cdef void prepare_top_k(TopK* f, Launch* launch) noexcept nogil:
    if not f.count:
        return
    f.capacity = min(max(3 * f.count, 16), f.length)
    f.position_bits = 0
    while <Int>1 << f.position_bits < f.length + LANES:  # there may be a few more hands than elements
        f.position_bits += 1
    launch.task = <Task>find_tops
    launch.tasks = f.tasks = task_count(launch, f.rows, f.length * f.itemsize // LANES + 20 * f.capacity)
    launch.scratch = network_bytes(f) + (8 + f.itemsize) * (f.capacity + LANES)  # then the list, then the hands


KERNELS = {"TopK": <size_t>prepare_top_k}
