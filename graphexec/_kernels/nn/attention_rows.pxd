"""What the two attention kernels share: their arguments, and all that is done to one row of scores."""
from libc.math cimport INFINITY, NAN, expf
from libc.stdint cimport uint16_t

from ..gemm.pack_b cimport Panels
from ..runtime.kernel cimport Int, ceil_div
from ..simd.simd cimport (
    LANES, any_lane, choose, fill_floats, first_lanes, is_at_most, is_unequal, lane_bits, larger, load, load_float16,
    load_padded, load_upto, madd, splat, store, store_upto, vf, zeros,
)
from ..simd.vmath cimport exp2_below_one, tanh
from .heads cimport Heads, token

cdef enum:
    QUERY_BLOCK = 32

cdef extern from *:
    const float LOG2_E "1.44269504f"
    const float HIDING "-1e30f"  # as in ops/attention.py


cdef struct Attention:
    Heads q
    Heads k  # float32, or float16 in whole vectors
    Heads v
    Heads mask  # this and the next three are optional; its features are the keys
    Heads starts
    Heads ends
    Heads sinks
    Heads out
    float* partials  # flash_decoding's
    Int batch
    Int key_heads
    Int group  # query heads to a key head
    Int queries
    double scale
    double softcap
    Int nan_to_zero
    Int blind_to_zero
    Panels keys  # the format, with the features as depth and the keys as columns
    Panels values  # the format and the features, as columns
    # Derived:
    Int query_blocks
    Int splits
    Int tasks
    Int merges
    Int key_panel_bytes
    Int value_panel_bytes


cdef struct Span:  # of keys
    Int start
    Int end


cdef struct QueryRow:
    const float* q
    const float* mask
    const float* sink
    float* out
    Span span


cdef struct QueryBlock:  # its rows run over the heads of a group, and then over the queries
    Int first
    Int count
    const char* k
    const char* v
    Span seen  # no row gives any weight to a key outside it
    QueryRow rows[QUERY_BLOCK]


cdef inline Int clamp(Int x, Int low, Int high) noexcept nogil:
    return max(low, min(x, high))


cdef inline QueryRow query_row(const Attention* a, Int pair, Int index) noexcept nogil:
    """A row of one key head of one sequence, which `pair` counts."""
    cdef Int batch = pair // a.key_heads
    cdef Int head = pair % a.key_heads * a.group + index % a.group
    return row_at(a, batch, head, index // a.group)


cdef inline QueryRow row_at(const Attention* a, Int batch, Int head, Int query) noexcept nogil:
    cdef QueryRow row
    row.q = <float*>token(&a.q, batch, head, query)
    row.mask = <float*>token(&a.mask, batch, head, query) if a.mask.data else NULL
    row.sink = <float*>token(&a.sinks, batch, head, query) if a.sinks.data else NULL
    row.out = <float*>token(&a.out, batch, head, query)
    row.span = Span(0, a.keys.columns)
    if a.ends.data:
        row.span.end = clamp((<Int*>token(&a.ends, batch, head, query))[0], 0, row.span.end)
    if a.starts.data:
        row.span.start = clamp((<Int*>token(&a.starts, batch, head, query))[0], 0, row.span.end)
    return row


cdef inline bint hides_vector(const float* mask, Int count) noexcept nogil:
    return lane_bits(is_at_most(load_padded(mask, count, splat(HIDING)), splat(HIDING))) == (1 << LANES) - 1


cdef inline Span trimmed(const float* mask, Span span) noexcept nogil:
    """`span` without the keys that the mask hides at its two ends. Where it hides all, they may still have weight."""
    cdef Int start = span.start
    while start < span.end and hides_vector(mask + start, span.end - start):
        start += LANES
    if start >= span.end:
        return span
    cdef Int last = start + (span.end - start - 1) // LANES * LANES
    while hides_vector(mask + last, span.end - last):
        last -= LANES
    return Span(start, min(last + LANES, span.end))


cdef inline bint sees_alike(const QueryRow* row, const QueryRow* other) noexcept nogil:
    return row.mask == other.mask and row.span.start == other.span.start and row.span.end == other.span.end


cdef inline void find_block(const Attention* a, Int number, QueryBlock* block) noexcept nogil:
    cdef Int pair = number // a.query_blocks
    cdef Int batch = pair // a.key_heads
    cdef Int key_head = pair % a.key_heads
    block.first = number % a.query_blocks * QUERY_BLOCK
    block.count = min(a.group * a.queries - block.first, <Int>QUERY_BLOCK)
    block.k = token(&a.k, batch, key_head, 0)
    block.v = token(&a.v, batch, key_head, 0)
    block.seen = Span(a.keys.columns, 0)
    cdef Int index, member = block.first % a.group, query = block.first // a.group
    cdef QueryRow* row
    cdef Span seen
    for index in range(block.count):
        row = block.rows + index
        row[0] = row_at(a, batch, key_head * a.group + member, query)
        member += 1
        if member == a.group:
            member = 0
            query += 1
        if index and sees_alike(row, row - 1):
            continue
        seen = trimmed(row.mask, row.span) if row.mask else row.span
        if seen.start < seen.end:
            block.seen = Span(min(block.seen.start, seen.start), max(block.seen.end, seen.end))


cdef inline void scale_row(float* target, const float* source, vf factor, Int count) noexcept nogil:
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        store_upto(target + i * LANES, load_upto(source + i * LANES, count - i * LANES) * factor, count - i * LANES)


cdef inline vf query_scale(const Attention* a) noexcept nogil:
    return splat(<float>(a.scale / a.softcap if a.softcap else a.scale))


cdef inline vf masked(vf scores, vf mask) noexcept nogil:
    return choose(is_at_most(mask, splat(HIDING)), mask, scores + mask)


cdef inline vf mask_row(const Attention* a, const QueryRow* row, float* scores, Int start, Int keys) noexcept nogil:
    """Cap and mask the scores of `keys` keys from `start`, and pad them to whole vectors. Returns the lanes' maxima."""
    cdef Int low = row.span.start - start
    cdef Int high = min(row.span.end - start, keys)
    cdef const float* mask = row.mask + start if row.mask else NULL
    cdef vf x, peak = splat(-INFINITY)
    cdef Int at = 0
    if a.softcap:
        for at from 0 <= at < keys by LANES:
            store(scores + at, tanh(load(scores + at)) * splat(<float>a.softcap))
        at = 0
    while at < keys:
        if low <= at <= high - LANES:
            while at <= high - LANES:
                x = load(scores + at)
                if mask:
                    x = masked(x, load(mask + at))
                    store(scores + at, x)
                peak = larger(x, peak)
                at += LANES
            continue
        x = masked(load(scores + at), load_upto(mask + at, keys - at)) if mask else load(scores + at)
        x = choose(first_lanes(clamp(low - at, 0, LANES)), splat(-INFINITY), x)
        x = choose(first_lanes(clamp(high - at, 0, LANES)), x, splat(-INFINITY))
        store(scores + at, x)
        peak = larger(x, peak)
        at += LANES
    return peak


cdef inline vf weight_of(vf score, vf peak) noexcept nogil:
    return exp2_below_one((score - peak) * splat(LOG2_E))


cdef inline vf load_features(const char* features, Int at, bint narrow) noexcept nogil:
    return load_float16(<const uint16_t*>features + at) if narrow else load(<const float*>features + at)


cdef inline bint may_be_spoiled(const Attention* a, const float* sums, float total) noexcept nogil:
    """Whether the sums may hold a hidden key's Inf or NaN, times its weight of zero."""
    cdef vf x, check = zeros()
    cdef Int at
    if not (total > 0 and (a.mask.data or a.starts.data or a.ends.data)):
        return False
    for at from 0 <= at < a.values.columns by LANES:
        x = load_upto(sums + at, a.values.columns - at)
        check = check + (x - x)
    return any_lane(is_unequal(check, zeros()))


cdef inline void add_weighted_values(
    const Attention* a, float* sums, const float* weights, const char* v, Int keys
) noexcept nogil:
    """The slow way, which reads no value whose weight is zero."""
    cdef Int key, at, features = a.values.columns
    cdef vf x
    for key in range(keys):
        for at from 0 <= at < (features if weights[key] != 0 else 0) by LANES:
            x = load_features(v, at, True) if a.v.itemsize == 2 else load_upto(<const float*>v + at, features - at)
            store(sums + at, madd(splat(weights[key]), x, load(sums + at)))
        v += a.v.token_stride * a.v.itemsize


cdef inline void finish_row(
    const Attention* a, const QueryRow* row, const float* sums, float peak, float total
) noexcept nogil:
    """`sums` and `total` are of weights relative to the score `peak`."""
    if total > 0:
        total += expf(row.sink[0] - peak) if row.sink else 0
        scale_row(row.out, sums, splat(1 / total), a.values.columns)
    elif a.nan_to_zero or (total == 0 and (a.blind_to_zero or row.sink or a.keys.columns == 0)):
        fill_floats(row.out, zeros(), a.values.columns)
    else:
        fill_floats(row.out, splat(NAN), a.values.columns)
