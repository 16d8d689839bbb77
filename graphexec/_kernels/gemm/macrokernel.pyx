"""The loops around the tile, shared by matmul, convolution, Winograd and attention."""
from libc.string cimport memset

from ..runtime.kernel cimport CACHE_LINE, Unrolled, ceil_div
from ..simd.simd cimport LANES, lane_sums, load_upto, madd, store_upto, vf, zeros
from .amx_split cimport has_amx, multiply_in_slices
from .microkernel cimport BFLOATS, FLOATS, HALVES, PAIRED_FLOATS, PAIRED_SHORTS, SHORTS, Arithmetic, Tile, run_tiles
from .pack_b cimport (
    BFLOAT16, FLOAT32, HEADER_BYTES, Storage, block_depth, read_block, widen_scaled_block, word_bytes, words_in,
)


cdef bint can_slice(const Panels* b) noexcept nogil:
    """Float32 weights would need six products. That wins on a Xeon's core only while its other thread is idle."""
    return has_amx and b.storage in (BFLOAT16, Storage.FLOAT16, INT16) and not b.paired


cdef inline Arithmetic aim_at_block(Tile* t, const Product* p, Int block, float* widened) noexcept nogil:
    """Point the tile at a block of B, in the form that suits A."""
    cdef const Panels* b = p.b
    cdef const char* packed = p.panel + block * (p.panel_stride * b.block if p.panel_stride else b.block_bytes)
    t.b, t.b_stride = packed + (HEADER_BYTES if b.scaled else 0), p.panel_stride or 4 * PANEL
    t.b_scales = <const float*>packed if b.scaled else NULL
    t.words = words_in(b, block_depth(b, block))
    t.ahead = packed + (b.block_bytes if block + 1 < b.blocks else b.panel_bytes - block * b.block_bytes)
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


cdef void multiply_plain_rows(Tile t, const Product* p, Int block, Int first, Int end, float* widened) noexcept nogil:
    """A tile of rows that could not be scaled."""
    if p.b.storage == INT16:
        read_block(p.b, <const char*>t.b_scales, block, widened)
        t.b, t.b_scales, t.words = <char*>widened, NULL, block_depth(p.b, block)
    run_tiles(&t, FLOATS, first, end)


cdef void multiply(const Product* p) noexcept nogil:
    cdef const Rows* a = p.a
    cdef Int height = tile_height(a.scales != NULL), tiles = ceil_div(a.count, height), block, tile, first
    cdef float* widened = p.spare + a.count * PANEL
    cdef Arithmetic arithmetic
    cdef Tile t
    if p.b.sliced:
        multiply_in_slices(p)
        return
    memset(&t, 0, sizeof(t))
    t.a_stride, t.columns, t.out_stride = a.stride, p.columns, PANEL
    if p.cold:
        t.ahead_stride = min(ceil_div(word_bytes(p.b), tiles), <Int>CACHE_LINE)
    for block in range(p.b.blocks):
        arithmetic = aim_at_block(&t, p, block, widened)
        t.a, t.out = a.data + block * a.block_stride, p.spare
        if not p.cold:
            t.ahead = t.b
        if block == p.b.blocks - 1:
            t.out, t.out_stride = p.out, p.out_stride
            if p.post:
                attach_epilogue(&t, p)
        t.sums, first = p.spare if block else NULL, 0
        if a.scales:
            t.a_scales, t.a_terms = a.scales + block * a.capacity, a.terms + block * a.capacity
            for tile in range(tiles):
                if t.a_scales[tile * height] < 0:
                    run_tiles(&t, arithmetic, first, tile * height)
                    first = min((tile + 1) * height, a.count)
                    multiply_plain_rows(t, p, block, tile * height, first, widened)
        run_tiles(&t, arithmetic, first, a.count)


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
    cdef Int column, row, count
    cdef vf sums
    for column from 0 <= column < columns by LANES:
        count = columns - column
        for row in range(rows):
            if count <= 4:
                sums = dot_columns(a + row * a_stride, b + column * b_stride, b_stride, count, depth, 4)
            else:
                sums = dot_columns(a + row * a_stride, b + column * b_stride, b_stride, count, depth, LANES)
            store_upto(out + row * out_stride + column, sums, count)
