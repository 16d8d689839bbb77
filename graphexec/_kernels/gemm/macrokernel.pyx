"""The loops around the microkernel, shared by matmul, convolution, Winograd and attention."""
from libc.stdint cimport int32_t
from libc.string cimport memset

from ..runtime.kernel cimport CACHE_LINE, Unrolled, ceil_div
from ..simd.simd cimport LANES, fill_floats, lane_sums, load, load_upto, madd, store, store_upto, vf, zeros
from .amx_split cimport has_amx, multiply_in_slices
from .microkernel cimport (
    BFLOATS, FLOATS, HALVES, PAIRED_FLOATS, PAIRED_SHORTS, SHORTS, VECTORS, Arithmetic, Tile, run_microkernel,
)
from .pack_b cimport (
    BFLOAT16, FLOAT32, HEADER_BYTES, SPREAD_AT, Storage, block_depth, read_block, row_spread, widen_scaled_block,
    word_bytes, words_in,
)

cdef enum:
    DOT_BLOCK = 256 * LANES  # a longer sum is taken in blocks, or its rounding errors could add up
    WORDS_TO_CLAIM = 96  # a tile multiplies so many while another core gives up a cache line, in 200 ns


cdef bint can_slice(const Panels* b) noexcept nogil:
    """Float32 weights would need six products. That wins on a Xeon's core only while its other thread is idle."""
    return has_amx and b.storage in (BFLOAT16, Storage.FLOAT16, INT16) and not b.paired


cdef inline const char* next_block(const Product* p, Int block) noexcept nogil:
    return p.panel + ((block + 1) * p.b.block_bytes if block + 1 < p.b.blocks else p.b.panel_bytes)


cdef inline Arithmetic aim_at_block(Tile* t, const Product* p, Int block, float* widened) noexcept nogil:
    """Point the microkernel at a block of B, in the form that suits A."""
    cdef const Panels* b = p.b
    cdef const char* packed = p.panel + block * (p.panel_stride * b.block if p.panel_stride else b.block_bytes)
    t.b, t.b_stride = packed + (HEADER_BYTES if b.scaled else 0), p.panel_stride or 4 * PANEL
    t.b_scales = <const float*>packed if b.scaled else NULL
    t.words = words_in(b, block_depth(b, block))
    t.ahead = next_block(p, block)
    if b.storage == INT16:
        # The sums are the same either way. A few rows wait for memory, which comes faster when read in order.
        return PAIRED_SHORTS if b.paired and p.a.count > PLAIN_ROWS else SHORTS
    if b.storage == Storage.BFLOAT16_WORDS:
        return Arithmetic.BFLOAT_WORDS
    if b.storage == FLOAT32:
        return PAIRED_FLOATS if p.a.scales else FLOATS
    if p.a.scales:
        widen_scaled_block(b, packed, block, widened)
        t.b = <char*>widened
        return PAIRED_FLOATS
    t.b_scales = NULL
    if p.a.count <= 2 * PLAIN_ROWS:
        return BFLOATS if b.storage == BFLOAT16 else HALVES
    read_block(b, packed, block, widened)
    t.b = <char*>widened
    return FLOATS


cdef inline void add_row(float* sums, const float* products) noexcept nogil:
    cdef Unrolled j
    for j in range(VECTORS):
        store(sums + j * LANES, load(sums + j * LANES) + load(products + j * LANES))


cdef Int add_aside_rows(const Product* p, Int block, float* widened, Int ahead_stride) noexcept nogil:
    """Add the block's plain products to the sums in `spare`, which block 0 starts. Returns the bytes fetched ahead."""
    cdef const Rows* a = p.a
    cdef const char* packed = p.panel + block * p.b.block_bytes
    cdef float products[PLAIN_ROWS * PANEL]
    cdef Int first, rows, row, count = a.aside.counts[block]
    cdef Arithmetic arithmetic = FLOATS
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.b = packed + (HEADER_BYTES if p.b.scaled else 0)
    t.ahead = next_block(p, block) if ahead_stride else t.b
    t.ahead_stride = ahead_stride
    t.a_stride = a.stride
    t.b_stride = 4 * PANEL
    t.words = block_depth(p.b, block)
    t.columns = t.out_stride = PANEL
    t.in_order = True
    t.out = products
    if p.b.storage == INT16:
        read_block(p.b, packed, block, widened)
        t.b = <char*>widened
    elif p.b.storage == FLOAT32:
        t.b_scales = <const float*>packed
    else:
        arithmetic = BFLOATS if p.b.storage == BFLOAT16 else HALVES
    if block == 0:
        fill_floats(p.spare, zeros(), round_up(a.count, LANES) * PANEL)
    for first from 0 <= first < count by PLAIN_ROWS:
        t.a = a.aside.data + (block * a.capacity + first) * a.stride
        rows = min(count - first, <Int>PLAIN_ROWS)
        run_microkernel(&t, arithmetic, 0, rows)
        for row in range(rows):
            add_row(p.spare + a.aside.indices[block * a.capacity + first + row] * PANEL, products + row * PANEL)
        t.ahead += t.words * ahead_stride
    return ceil_div(count, PLAIN_ROWS) * t.words * ahead_stride


cdef void add_kept_rows(const Product* p, Int block, Tile t, Arithmetic arithmetic) noexcept nogil:
    """Likewise for the rest, which have closed ranks."""
    cdef const int32_t* aside = p.a.aside.indices + block * p.a.capacity
    cdef float products[SCALED_ROWS * PANEL]
    cdef Int first, end, place, skipped = 0, count = p.a.aside.counts[block]
    t.sums = NULL
    t.columns = PANEL
    for first from 0 <= first < p.a.count - count by SCALED_ROWS:
        end = min(first + SCALED_ROWS, p.a.count - count)
        t.out = products - first * PANEL
        run_microkernel(&t, arithmetic, first, end)
        for place in range(first, end):
            while skipped < count and aside[skipped] == place + skipped:
                skipped += 1
            add_row(p.spare + (place + skipped) * PANEL, t.out + place * PANEL)


cdef void multiply_on_amx(const Product* p, float* widened) noexcept nogil:
    cdef Int block, aside = 0
    for block in range(p.b.blocks):
        aside += p.a.aside.counts[block]
    for block in range(p.b.blocks if aside else 0):
        add_aside_rows(p, block, widened, 0)
    multiply_in_slices(p, aside > 0)


cdef void multiply(const Product* p) noexcept nogil:
    cdef const Rows* a = p.a
    cdef Int block, aside, tiles, fetched
    cdef float* widened = p.spare + round_up(a.count, LANES) * PANEL
    cdef Arithmetic arithmetic
    cdef Tile t
    if p.b.sliced:
        multiply_on_amx(p, widened)
        return
    # GCC's memset of a Tile would take as long as a shallow tile.
    t.a_terms = t.a_scales = t.scale = t.bias = t.residual = NULL
    t.clamps = t.rows_ahead = t.ahead_stride = 0
    t.a_stride = a.stride
    t.columns = p.columns
    t.in_order = p.b.in_order
    t.out_stride = PANEL
    for block in range(p.b.blocks):
        aside = a.aside.counts[block] if a.scales else 0
        if p.cold:
            tiles = ceil_div(a.count - aside, tile_height(a.scales != NULL)) + ceil_div(aside, PLAIN_ROWS)
            t.ahead_stride = min(ceil_div(word_bytes(p.b), tiles), <Int>CACHE_LINE)
        fetched = add_aside_rows(p, block, widened, t.ahead_stride) if aside else 0
        arithmetic = aim_at_block(&t, p, block, widened)
        t.ahead += fetched
        t.a = a.data + block * a.block_stride
        t.sums = p.spare if block or aside else NULL
        t.out = p.spare
        if not p.cold:
            t.ahead = t.b
        if a.scales:
            t.a_scales = a.scales + block * a.capacity
            t.a_terms = a.terms + block * a.capacity
            if arithmetic == PAIRED_FLOATS and t.b_scales[SPREAD_AT] > row_spread(p.b):
                t.a_terms = NULL
        if aside:
            add_kept_rows(p, block, t, arithmetic)
            if block < p.b.blocks - 1:
                continue
            arithmetic = FLOATS  # only the epilogue is left
            t.words = 0
            t.b_scales = NULL
        if block == p.b.blocks - 1:
            t.out, t.out_stride = p.out, p.out_stride
            if p.post:
                t.rows_ahead = 0 if p.out == p.spare else PLAIN_ROWS * ceil_div(WORDS_TO_CLAIM, max(t.words, LANES))
                attach_epilogue(&t, p)
        run_microkernel(&t, arithmetic, 0, a.count)


cdef inline vf dot_columns(const float* a, const float* b, Int b_stride, Int count, Int depth, int most) noexcept nogil:
    """A row times `count` contiguous columns, of which it takes `most` at once."""
    cdef vf totals[LANES]
    cdef vf x
    cdef const float* source
    cdef Int k
    cdef Unrolled lane
    for lane in range(LANES):
        totals[lane] = zeros()
    for k from 0 <= k < depth by LANES:
        x, source = load_upto(a + k, depth - k), b + k
        for lane in range(most):
            totals[lane] = madd(x, load_upto(source, depth - k), totals[lane])
            source += b_stride if lane + 1 < count else 0
    return lane_sums(totals)


cdef void multiply_by_transpose(
    const float* a, Int a_stride, Int rows, const float* b, Int b_stride, Int columns, Int depth, float* out,
    Int out_stride
) noexcept nogil:
    """Dot products with a B whose columns are contiguous, for so few rows that packing B would not pay."""
    cdef const float* columns_at
    cdef Int column, row, count, k, block
    cdef vf sums
    for column from 0 <= column < columns by LANES:
        count = columns - column
        for row in range(rows):
            sums = zeros()
            for k from 0 <= k < depth by DOT_BLOCK:
                columns_at = b + column * b_stride + k
                block = min(depth - k, <Int>DOT_BLOCK)
                if count <= 4:
                    sums = sums + dot_columns(a + row * a_stride + k, columns_at, b_stride, count, block, 4)
                else:
                    sums = sums + dot_columns(a + row * a_stride + k, columns_at, b_stride, count, block, LANES)
            store_upto(out + row * out_stride + column, sums, count)
