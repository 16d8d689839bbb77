"""Floats times weights of 4 or 8 bits that have a scale for each block of a column.

Each block of a row of A is rounded to int8 with a scale of its own, so a block's dot product is an integer. For
float32's accuracy a row becomes three such planes, each of which rounds what those before it left over. For
many rows it costs less to widen the weights to floats instead, a slab at a time, and run the ordinary tile.
"""
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memset

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain
from ..gemm.microkernel cimport FLOATS, PANEL, PLAIN_ROWS, VECTORS, Tile, run_tiles
from ..gemm.partition cimport Piece, piece_of, split_product
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up
from ..simd.simd cimport (
    HAS_INT8_DOTS, LANES, add16, add_shorts, as_bits, byte_pairs, dot8, lane_max, lane_sum, larger, load, load_bfloat16,
    load_bytes, load_upto, madd, multiply32, prefetch, round_even, round_to_int, shift_right, small_dot8, splat,
    splat_int, store, store_low_bytes, store_upto, to_float, vf, vi, zeros,
)
from ..simd.vmath cimport abs

cdef enum:
    TALLEST = 4 + LANES // 16 * 2  # each row of a tile needs registers for its integer sums and for its totals
    AHEAD = 4096  # bytes; what memory delivers to one core in the time that it takes to answer
    SLAB = 256  # rows of a panel that are widened at a time; a multiple of 16
    ROWS_TO_REPAY_WIDENING = 12


cdef struct BlockNote:  # on one block of one plane
    float scale
    int32_t term  # minus its sum, times the weights' zero point if they share one


cdef inline void split_nibbles(uint8_t* steps, Int count) noexcept nogil:
    """The low halves of a word's bytes are weights 0, 2, 4 and 6 of its eight, so A takes that order too."""
    cdef uint8_t eight[8]
    cdef Int _, i
    for _ in range(count // 8):
        for i in range(8):
            eight[i] = steps[i]
        for i in range(8):
            steps[i] = eight[i % 4 * 2 + i // 4]
        steps += 8


cdef inline void round_block(const BlockwiseGemm* g, const float* x, Int count, Int block, char* plane) noexcept nogil:
    """`count` of the block's elements exist."""
    cdef BlockNote* note = <BlockNote*>(plane + g.blocks * g.block) + block
    cdef vf value, steps, peak = zeros(), check = zeros()
    cdef vf sums[3]
    cdef Int i, p
    for i in range(g.block // LANES):
        value = load_upto(x + i * LANES, max(count - i * LANES, 0))
        peak, check = larger(peak, abs(value)), check + (value - value)
    cdef float scale = lane_max(peak) * <float>(1.0 / 127), shrink = 1 / scale if scale else 0
    for p in range(3):
        sums[p] = zeros()
    for i in range(g.block // LANES):
        value = load_upto(x + i * LANES, max(count - i * LANES, 0)) * splat(shrink)
        for p in range(3):
            if p < g.planes:
                steps = round_even(value)
                store_low_bytes(<uint8_t*>plane + p * g.plane_bytes + block * g.block + i * LANES, round_to_int(steps))
                sums[p], value = sums[p] + steps, (value - steps) * splat(254)
    scale += lane_sum(check)  # NaN if any element is not finite
    for p in range(3):
        if p < g.planes:
            note.scale, note.term = scale, <int32_t>(-g.zero * <Int>lane_sum(sums[p]))
            note, scale = <BlockNote*>(<char*>note + g.plane_bytes), scale * <float>(1.0 / 254)


cdef void round_rows(const BlockwiseGemm* shared, const Piece* piece, char* planes) noexcept nogil:
    cdef BlockwiseGemm g = shared[0]  # which no store can change
    cdef Int row, block, p
    for row in range(piece.row, piece.row + piece.rows):
        for block in range(g.blocks):
            round_block(&g, g.a + row * g.a_stride + block * g.block, g.depth - block * g.block, block, planes)
        for p in range(g.planes if g.bits == 4 else 0):
            split_nibbles(<uint8_t*>planes + p * g.plane_bytes, g.blocks * g.block)
        planes += g.planes * g.plane_bytes


cdef inline vf load_scales(const BlockwiseGemm* g, Int at) noexcept nogil:
    return load_bfloat16(<const uint16_t*>g.scales + at) if g.narrow_scales else load(<const float*>g.scales + at)


cdef inline vi dot_nibbles(vi weights, const int32_t* eight, vi sums) noexcept nogil:
    cdef vi low = weights & splat_int(0x0f0f0f0f), high = shift_right(weights, 4) & splat_int(0x0f0f0f0f)
    if HAS_INT8_DOTS:
        return small_dot8(high, splat_int(eight[1]), small_dot8(low, splat_int(eight[0]), sums))
    return add_shorts(add16(byte_pairs(low, splat_int(eight[0])), byte_pairs(high, splat_int(eight[1]))), sums)


cdef inline void add_word(vi* sums, const char* a, Int a_stride, const float* b, int rows, int bits) noexcept nogil:
    cdef const int32_t* row
    cdef vi weights
    cdef Unrolled i, j
    for i in range(rows):
        for j in range(VECTORS):
            weights, row = as_bits(load(b + j * LANES)), <const int32_t*>(a + i * a_stride)
            if bits == 4:
                sums[i * VECTORS + j] = dot_nibbles(weights, row, sums[i * VECTORS + j])
            else:
                sums[i * VECTORS + j] = dot8(weights, splat_int(row[0]), sums[i * VECTORS + j])


cdef inline void block_tile(
    const BlockwiseGemm* g, const char* a, Int panel, float* out, int rows, int bits
) noexcept nogil:
    """`rows` planes times a panel."""
    cdef Int _, _word, line, words = g.block * bits // 32, stride = g.plane_bytes, at = panel * g.blocks * PANEL
    cdef const float* b = g.b + at * words
    cdef const char* notes = a + g.blocks * g.block
    cdef vf totals[TALLEST * VECTORS]
    cdef vi sums[TALLEST * VECTORS]
    cdef vf scales
    cdef Unrolled i, j
    for i in range(rows * VECTORS):
        totals[i] = zeros()
    for _ in range(g.blocks):
        for i in range(rows * VECTORS):
            sums[i] = splat_int((<const BlockNote*>(notes + i // VECTORS * stride)).term)
        if g.zeros:
            for i in range(rows * VECTORS):
                sums[i] = multiply32(sums[i], load_bytes(g.zeros + at + i % VECTORS * LANES))
        for _word in range(words):
            for line in range(ceil_div(4 * PANEL, CACHE_LINE)):
                prefetch(<const char*>b + AHEAD + line * CACHE_LINE)
            add_word(sums, a, stride, b, rows, bits)
            a, b = a + 32 // bits, b + PANEL
        prefetch(g.scales + at * (2 if g.narrow_scales else 4) + AHEAD // 4)
        for j in range(VECTORS):
            scales = load_scales(g, at + j * LANES)
            for i in range(rows):
                totals[i * VECTORS + j] = madd(
                    to_float(sums[i * VECTORS + j]), scales * splat((<const BlockNote*>(notes + i * stride)).scale),
                    totals[i * VECTORS + j],
                )
        notes, at = notes + sizeof(BlockNote), at + PANEL
    for i in range(rows * VECTORS):
        store(out + i * LANES, totals[i])


cdef inline void multiply_planes(
    const BlockwiseGemm* g, const char* a, Int rows, Int panel, float* out, int bits
) noexcept nogil:
    cdef Int height
    while rows:
        height = TALLEST if rows >= TALLEST else min(rows, 3)
        if height == TALLEST:
            block_tile(g, a, panel, out, TALLEST, bits)
        elif height == 3:
            block_tile(g, a, panel, out, 3, bits)
        elif height == 2:
            block_tile(g, a, panel, out, 2, bits)
        else:
            block_tile(g, a, panel, out, 1, bits)
        a, out, rows = a + height * g.plane_bytes, out + height * PANEL, rows - height


cdef void finish_panel(
    const BlockwiseGemm* g, const Piece* piece, Int column, float* totals, Int planes
) noexcept nogil:
    """Add up each row's planes, and apply the post-ops."""
    cdef const PostOps* post = &g.post
    cdef Int row, j, p, count, columns = min(g.columns - column, <Int>PANEL)
    cdef float* out
    cdef vf x
    for row in range(piece.rows):
        out = totals + row * PANEL if post.chain else post.out + (piece.row + row) * post.out_stride + column
        for j in range(ceil_div(columns, LANES)):
            x, count = zeros(), columns - j * LANES
            for p in range(planes - 1, -1, -1):
                x = x + load(totals + (row * planes + p) * PANEL + j * LANES)
            store_upto(out + j * LANES, apply_epilogue(post, x, piece.row + row, column + j * LANES, count), count)
    if post.chain:
        run_chain(post.chain, totals, PANEL, piece.row, piece.rows, column, columns)


cdef void block_gemm_piece(const BlockwiseGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.panels)
    cdef float* totals = <float*>(worker.scratch + g.totals_at)
    cdef Int panel
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        round_rows(g, &piece, worker.scratch)
    for panel in range(piece.first_panel, piece.end_panel):
        if g.bits == 4:
            multiply_planes(g, worker.scratch, piece.rows * g.planes, panel, totals, 4)
        else:
            multiply_planes(g, worker.scratch, piece.rows * g.planes, panel, totals, 8)
        finish_panel(g, &piece, panel * PANEL, totals, g.planes)


cdef inline const float* words_from(const BlockwiseGemm* g, Int panel, Int row) noexcept nogil:
    return g.b + (panel * g.blocks * g.block + row) * g.bits // 32 * PANEL


cdef inline void widen_slab(
    const BlockwiseGemm* g, Int panel, Int first, Int count, float* slab, int bits
) noexcept nogil:
    """`count` rows of a panel from `first` on, sixteen at a time, since those share a block."""
    cdef const float* b = words_from(g, panel, first)
    cdef Int group, at
    cdef vf scales, zero
    cdef vi word
    cdef Unrolled i, j
    for group in range(ceil_div(count, 16)):
        at = (panel * g.blocks + (first + 16 * group) // g.block) * PANEL
        for j in range(VECTORS):
            scales = load_scales(g, at + j * LANES)
            zero = to_float(load_bytes(g.zeros + at + j * LANES)) if g.zeros else splat(g.zero)
            for i in range(16):
                word = as_bits(load(b + i * bits // 32 * PANEL + j * LANES))
                word = shift_right(word, i * bits % 32) & splat_int((1 << bits) - 1)
                store(slab + i * PANEL + j * LANES, (to_float(word) - zero) * scales)
        b, slab = b + bits // 2 * PANEL, slab + 16 * PANEL


cdef void widened_piece(const BlockwiseGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.panels)
    cdef Int panel, slab, first
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.a_stride, t.b, t.b_stride = g.a_stride, worker.scratch, 4 * PANEL
    t.out, t.out_stride = <float*>(worker.scratch + g.totals_at), PANEL
    t.ahead_stride = ceil_div(PANEL * g.bits // 8, ceil_div(piece.rows, PLAIN_ROWS))
    for panel in range(piece.first_panel, piece.end_panel):
        t.columns = min(g.columns - panel * PANEL, <Int>PANEL)
        for slab in range(ceil_div(g.depth, SLAB)):
            first = slab * SLAB
            t.a, t.words = g.a + piece.row * g.a_stride + first, min(g.depth - first, <Int>SLAB)
            t.sums, t.ahead = t.out if slab else NULL, <const char*>words_from(g, panel, first + t.words)
            if g.bits == 4:
                widen_slab(g, panel, first, t.words, <float*>worker.scratch, 4)
            else:
                widen_slab(g, panel, first, t.words, <float*>worker.scratch, 8)
            run_tiles(&t, FLOATS, 0, piece.rows)
        finish_panel(g, &piece, panel * PANEL, t.out, 1)


cdef void prepare_widened(BlockwiseGemm* g, Launch* launch) noexcept nogil:
    cdef Int most_rows = min(max(l2_bytes // 2 // (4 * g.depth), 64), 256)
    g.split = split_product(launch, 1, g.rows, g.panels, PLAIN_ROWS, most_rows, 0.5 / PANEL, 8 + g.depth)
    g.totals_at = 4 * PANEL * SLAB
    launch.task, launch.scratch = <Task>widened_piece, g.totals_at + 4 * PANEL * g.split.chunk_rows


cdef void prepare_blockwise_gemm(BlockwiseGemm* g, Launch* launch) noexcept nogil:
    g.blocks, g.panels = ceil_div(g.depth, g.block), ceil_div(g.columns, PANEL)
    launch.flushes = True
    if g.planes > 1 and g.rows >= ROWS_TO_REPAY_WIDENING:
        prepare_widened(g, launch)
        return
    g.plane_bytes = round_up(g.blocks * (g.block + sizeof(BlockNote)), CACHE_LINE) | CACHE_LINE
    cdef Int most_rows = min(max(l2_bytes // 2 // (g.planes * g.plane_bytes), 24), 192)
    cdef Int cycles = 8 + g.depth * g.planes // 3 + g.depth * g.bits * PANEL // (64 * max(g.rows, 1))
    g.split = split_product(
        launch, 1, g.rows, g.panels, TALLEST if g.rows > TALLEST else 1, most_rows, 2.0 / PANEL, cycles
    )
    g.totals_at = g.split.chunk_rows * g.planes * g.plane_bytes
    launch.task = <Task>block_gemm_piece
    launch.scratch = g.totals_at + 4 * PANEL * g.split.chunk_rows * g.planes


KERNELS = {"BlockwiseGemm": <size_t>prepare_blockwise_gemm}
