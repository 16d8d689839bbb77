"""Floats times weights of 4 or 8 bits that have a scale for each block of a column.

Where the file allows, each block of a row of A is rounded to int8 with a scale of its own, so a block's dot product is
an integer. Otherwise the weights are widened to floats: in registers for a few rows, and for many by blocks of K,
on which the ordinary microkernel runs.
"""
from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain
from ..gemm.microkernel cimport FLOATS, PANEL, PLAIN_ROWS, VECTORS, Tile, run_microkernel
from ..gemm.partition cimport Piece, piece_of, split_product
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, SharedPanels, Task, Unrolled, Worker, ceil_div, round_up
from ..simd.simd cimport (
    HAS_INT8_DOTS, LANES, accumulate_splat, add16, add_shorts, as_bits, byte_pairs, copy_floats, dot8,
    fill_floats, from_bits, in_register, load, load_bfloat16, load_bytes, madd, multiply32, prefetch, shift_right,
    small_dot8, splat, splat_int, store, store_upto, to_float, vf, vi, zeros,
)
from .block_rounding cimport BlockNote, round_row

cdef enum:
    TALLEST = 4 + LANES // 16 * 2  # each row of a tile needs registers for its integer sums and for its totals
    AHEAD = 4096  # bytes; what memory delivers to one core in the time that it takes to answer
    K_BLOCK = 256  # rows of a panel that are widened at a time; a multiple of 16
    ROWS_TO_REPAY_WIDENING = 12
    BYTES_PER_CYCLE = 2  # that one core draws from memory while the others do
    LEAST_STREAM = 1 << 17  # bytes of weights; a stolen task starts cold, and wastes what its owner fetched


cdef enum Multiplying:
    INT4_OF_32  # in blocks of the usual length, which is worth a loop of its own
    INT4
    INT8
    WIDENED_INT4  # these two take A as floats
    WIDENED_INT8


cdef void stage_rows(const BlockwiseGemm* g, const Piece* piece, char* target) noexcept nogil:
    cdef Int row
    for row in range(piece.row, piece.row + piece.rows):
        if g.rounds:
            round_row(g.a + row * g.a_stride, g.depth, &g.w, target)
        else:
            copy_floats(<float*>target, g.a + row * g.a_stride, g.depth)
            fill_floats(<float*>target + g.depth, zeros(), g.w.blocks * g.w.block - g.depth)
        target += g.row_bytes


cdef inline vf load_scales(const BlockwiseGemm* g, Int at) noexcept nogil:
    return load_bfloat16(<const uint16_t*>g.w.scales + at) if g.w.narrow_scales else load(<const float*>g.w.scales + at)


cdef inline vf load_zero_points(const BlockwiseGemm* g, Int at) noexcept nogil:
    return to_float(load_bytes(g.w.zeros + at)) if g.w.zeros else splat(g.w.zero)


cdef inline void fetch_word(const float* b) noexcept nogil:
    cdef Unrolled line
    for line in range(ceil_div(4 * PANEL, CACHE_LINE)):
        prefetch(<const char*>b + AHEAD + line * CACHE_LINE)


cdef inline void fetch_scales(const BlockwiseGemm* g, Int at) noexcept nogil:
    prefetch(g.w.scales + at * (2 if g.w.narrow_scales else 4) + AHEAD // 2)


cdef inline void start_fetching(const BlockWeights* w, Int panel) noexcept nogil:
    """What lies too near for the loops to fetch ahead. It arrives while A is staged."""
    cdef Int line, at = panel * w.blocks * PANEL
    for line from 0 <= line < AHEAD by CACHE_LINE:
        prefetch(<const char*>w.words + at * w.block * w.bits // 8 + line)
    for line from 0 <= line < AHEAD // 2 by CACHE_LINE:
        prefetch(w.scales + at * (2 if w.narrow_scales else 4) + line)


cdef inline vi splat_word(const void* word) noexcept nogil:
    """As a float, since AMD's CPUs then need no shuffle."""
    return as_bits(in_register(splat((<const float*>word)[0])))


cdef inline void add_nibbles(vi* sums, const char* a, Int a_stride, const float* b, int rows, int words) noexcept nogil:
    """Up to four words. Without a dot product of bytes, their sum is kept in int16: 16 * 15 * 127 fits."""
    cdef vi shorts[TALLEST * VECTORS]
    cdef vi weights[VECTORS]
    cdef vi x, products
    cdef Unrolled half, i, j
    for half in range(2 * words):
        if half % 2 == 0:
            fetch_word(b + half // 2 * PANEL)
        for j in range(VECTORS):
            weights[j] = shift_right(as_bits(load(b + half // 2 * PANEL + j * LANES)), half % 2 * 4)
            weights[j] = weights[j] & splat_int(0x0f0f0f0f)
        for i in range(rows):
            x = splat_word(a + i * a_stride + 4 * half)
            for j in range(VECTORS):
                if HAS_INT8_DOTS:
                    sums[i * VECTORS + j] = small_dot8(weights[j], x, sums[i * VECTORS + j])
                else:
                    products = byte_pairs(weights[j], x)
                    products = add16(shorts[i * VECTORS + j], products) if half else products
                    shorts[i * VECTORS + j] = as_bits(in_register(from_bits(products)))  # or GCC regroups the sums
    for i in range(0 if HAS_INT8_DOTS else rows * VECTORS):
        sums[i] = add_shorts(shorts[i], sums[i])


cdef inline void add_bytes(vi* sums, const char* a, Int a_stride, const float* b, int rows) noexcept nogil:
    cdef vi x
    cdef Unrolled i, j
    fetch_word(b)
    for i in range(rows):
        x = splat_word(a + i * a_stride)
        for j in range(VECTORS):
            sums[i * VECTORS + j] = dot8(as_bits(load(b + j * LANES)), x, sums[i * VECTORS + j])


cdef inline void start_sums(const BlockwiseGemm* g, vi* sums, const char* notes, Int at, int rows) noexcept nogil:
    """A block's sums start from what takes the zero points off them."""
    cdef vi terms[TALLEST]
    cdef Unrolled i
    for i in range(rows):
        terms[i] = splat_word(&(<const BlockNote*>(notes + i * g.row_bytes)).term)
    if g.w.zeros:
        for i in range(rows * VECTORS):
            sums[i] = multiply32(terms[i // VECTORS], load_bytes(g.w.zeros + at + i % VECTORS * LANES))
    else:
        for i in range(rows * VECTORS):
            sums[i] = terms[i // VECTORS]


cdef inline void rounded_tile(
    const BlockwiseGemm* g, const char* a, Int panel, float* out, int rows, Multiplying way
) noexcept nogil:
    """`rows` rounded rows times a panel."""
    cdef int bits = 8 if way == INT8 else 4
    cdef int run = 4 if way == INT4_OF_32 else 2 if way == INT4 else 1
    cdef Int words = 4 if way == INT4_OF_32 else g.w.block * bits // 32
    cdef Int _, _run, stride = g.row_bytes, at = panel * g.w.blocks * PANEL
    cdef const float* b = g.w.words + at * words
    cdef const char* notes = a + g.w.blocks * g.w.block
    cdef vf totals[TALLEST * VECTORS]
    cdef vi sums[TALLEST * VECTORS]
    cdef vf scales
    cdef Unrolled i, j
    for i in range(rows * VECTORS):
        totals[i] = zeros()
    for _ in range(g.w.blocks):
        start_sums(g, sums, notes, at, rows)
        for _run in range(words // run):
            if way == INT8:
                add_bytes(sums, a, stride, b, rows)
            else:
                add_nibbles(sums, a, stride, b, rows, run)
            a += run * 32 // bits
            b += run * PANEL
        fetch_scales(g, at)
        for j in range(VECTORS):
            scales = load_scales(g, at + j * LANES)
            for i in range(rows):
                totals[i * VECTORS + j] = madd(
                    to_float(sums[i * VECTORS + j]), scales * splat((<const BlockNote*>(notes + i * stride)).scale),
                    totals[i * VECTORS + j],
                )
        notes += sizeof(BlockNote)
        at += PANEL
    for i in range(rows * VECTORS):
        store(out + i * LANES, totals[i])


cdef inline vf widened_weight(vi word, int field, int bits, vf minus_zero) noexcept nogil:
    """A field is converted where it lies, and the multiply-add that takes off the zero point brings it down."""
    if (field + 1) * bits == 32:
        return to_float(shift_right(word, field * bits)) + minus_zero
    cdef vf in_place = to_float(word & splat_int(((1 << bits) - 1) << field * bits))
    return madd(in_place, splat(1.0 / (1 << field * bits)), minus_zero) if field else in_place + minus_zero


cdef inline void widening_tile(
    const BlockwiseGemm* g, const float* a, Int panel, float* out, int rows, int bits
) noexcept nogil:
    """`rows` rows of floats times a panel. One row has too few sums to hide their latency, so it keeps two sets."""
    cdef int ways = 2 if rows == 1 else 1
    cdef Int _, _word, words = g.w.block * bits // 32, stride = g.row_bytes // 4, at = panel * g.w.blocks * PANEL
    cdef const float* b = g.w.words + at * words
    cdef vf sums[TALLEST][VECTORS]
    cdef vf minus_zeros[VECTORS]
    cdef vf x
    cdef Unrolled field, i, j
    fill_floats(out, zeros(), rows * PANEL)
    for _ in range(g.w.blocks):
        for j in range(VECTORS):
            minus_zeros[j] = zeros() - load_zero_points(g, at + j * LANES)
            for i in range(rows * ways):
                sums[i][j] = zeros()
        for _word in range(words):
            fetch_word(b)
            for field in range(32 // bits):
                for j in range(VECTORS):
                    x = widened_weight(as_bits(load(b + j * LANES)), field, bits, minus_zeros[j])
                    for i in range(rows):
                        sums[i + field % ways][j] = accumulate_splat(
                            splat(a[i * stride + field]), x, sums[i + field % ways][j]
                        )
            a += 32 // bits
            b += PANEL
        fetch_scales(g, at)
        for j in range(VECTORS):
            for i in range(rows):
                x = sums[0][j] + sums[1][j] if ways == 2 else sums[i][j]
                x = madd(x, load_scales(g, at + j * LANES), load(out + i * PANEL + j * LANES))
                store(out + i * PANEL + j * LANES, x)
        at += PANEL


cdef inline void block_tile(
    const BlockwiseGemm* g, const char* a, Int panel, float* out, int rows, Multiplying way
) noexcept nogil:
    if way < WIDENED_INT4:
        rounded_tile(g, a, panel, out, rows, way)
    else:
        widening_tile(g, <const float*>a, panel, out, rows, 4 if way == WIDENED_INT4 else 8)


cdef inline void multiply_rows(
    const BlockwiseGemm* g, const char* a, Int rows, Int panel, float* out, Multiplying way
) noexcept nogil:
    cdef Int height
    while rows:
        height = TALLEST if rows >= TALLEST else min(rows, 3)
        if height == TALLEST:
            block_tile(g, a, panel, out, TALLEST, way)
        elif height == 3:
            block_tile(g, a, panel, out, 3, way)
        elif height == 2:
            block_tile(g, a, panel, out, 2, way)
        else:
            block_tile(g, a, panel, out, 1, way)
        a += height * g.row_bytes
        out += height * PANEL
        rows -= height


cdef void finish_panel(const BlockwiseGemm* g, const Piece* piece, Int column, float* totals) noexcept nogil:
    cdef const PostOps* post = &g.post
    cdef Int row, at, columns = min(g.w.columns - column, <Int>PANEL)
    cdef float* out
    cdef vf x
    for row in range(piece.rows):
        out = totals + row * PANEL if post.chain else post.out + (piece.row + row) * post.out_stride + column
        for at from 0 <= at < columns by LANES:
            x = apply_epilogue(post, load(totals + row * PANEL + at), piece.row + row, column + at, columns - at)
            store_upto(out + at, x, columns - at)
    if post.chain:
        run_chain(post.chain, totals, PANEL, piece.row, piece.rows, column, columns)


cdef void staged_piece(const BlockwiseGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.panels)
    cdef float* totals = <float*>(worker.scratch + g.totals_at)
    cdef Int panel
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        start_fetching(&g.w, piece.first_panel)
        stage_rows(g, &piece, worker.scratch)
    for panel in range(piece.first_panel, piece.end_panel):
        if g.rounds and g.w.bits == 4 and g.w.block == 32:
            multiply_rows(g, worker.scratch, piece.rows, panel, totals, INT4_OF_32)
        elif g.rounds and g.w.bits == 4:
            multiply_rows(g, worker.scratch, piece.rows, panel, totals, INT4)
        elif g.rounds:
            multiply_rows(g, worker.scratch, piece.rows, panel, totals, INT8)
        elif g.w.bits == 4:
            multiply_rows(g, worker.scratch, piece.rows, panel, totals, WIDENED_INT4)
        else:
            multiply_rows(g, worker.scratch, piece.rows, panel, totals, WIDENED_INT8)
        finish_panel(g, &piece, panel * PANEL, totals)


cdef inline const float* words_from(const BlockwiseGemm* g, Int panel, Int row) noexcept nogil:
    return g.w.words + (panel * g.w.blocks * g.w.block + row) * g.w.bits // 32 * PANEL


cdef inline void widen_rows(
    const BlockwiseGemm* g, Int panel, Int first, Int count, float* out, int bits
) noexcept nogil:
    """`count` rows of a panel from `first` on, sixteen at a time, since those share a block."""
    cdef const float* b = words_from(g, panel, first)
    cdef Int group, at
    cdef vf scales, minus_zero
    cdef vi word
    cdef Unrolled i, j
    for group in range(ceil_div(count, 16)):
        at = (panel * g.w.blocks + (first + 16 * group) // g.w.block) * PANEL
        for j in range(VECTORS):
            scales = load_scales(g, at + j * LANES)
            minus_zero = zeros() - load_zero_points(g, at + j * LANES)
            for i in range(16):
                word = as_bits(load(b + i * bits // 32 * PANEL + j * LANES))
                store(out + i * PANEL + j * LANES, widened_weight(word, i % (32 // bits), bits, minus_zero) * scales)
        b, out = b + bits // 2 * PANEL, out + 16 * PANEL


cdef void widened_piece(const BlockwiseGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.panels)
    cdef Int panel, k_block, first
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.a_stride, t.b, t.b_stride = g.a_stride, worker.scratch, 4 * PANEL
    t.out, t.out_stride = <float*>(worker.scratch + g.totals_at), PANEL
    t.ahead_stride = ceil_div(PANEL * g.w.bits // 8, ceil_div(piece.rows, PLAIN_ROWS))
    for panel in range(piece.first_panel, piece.end_panel):
        t.columns = min(g.w.columns - panel * PANEL, <Int>PANEL)
        for k_block in range(ceil_div(g.depth, K_BLOCK)):
            first = k_block * K_BLOCK
            t.a, t.words = g.a + piece.row * g.a_stride + first, min(g.depth - first, <Int>K_BLOCK)
            t.sums, t.ahead = t.out if k_block else NULL, <const char*>words_from(g, panel, first + t.words)
            if g.w.bits == 4:
                widen_rows(g, panel, first, t.words, <float*>worker.scratch, 4)
            else:
                widen_rows(g, panel, first, t.words, <float*>worker.scratch, 8)
            run_microkernel(&t, FLOATS, 0, piece.rows)
        finish_panel(g, &piece, panel * PANEL, t.out)


cdef void prepare_widened(BlockwiseGemm* g, Launch* launch) noexcept nogil:
    cdef Int most_rows = min(max(l2_bytes // 2 // (4 * g.depth), 64), 256)
    g.split = split_product(launch, 1, g.rows, g.panels, PLAIN_ROWS, most_rows, 0.5 / PANEL, 8 + g.depth)
    g.totals_at = 4 * PANEL * K_BLOCK
    launch.task, launch.scratch = <Task>widened_piece, g.totals_at + 4 * PANEL * g.split.chunk_rows


cdef void prepare_blockwise_gemm(BlockwiseGemm* g, Launch* launch) noexcept nogil:
    g.panels = ceil_div(g.w.columns, PANEL)
    launch.flushes = True
    if not g.rounds and g.rows >= ROWS_TO_REPAY_WIDENING:
        prepare_widened(g, launch)
        return
    cdef Int block_bytes = g.w.block + sizeof(BlockNote) if g.rounds else 4 * g.w.block
    g.row_bytes = round_up(g.w.blocks * block_bytes, CACHE_LINE) | CACHE_LINE
    cdef Int most_rows = min(max(l2_bytes // 2 // g.row_bytes, 24), 192)
    cdef Int streams, panel_bytes = g.depth * g.w.bits * PANEL // 8
    cdef Int cycles = 8 + g.depth // (3 if g.rounds else 1) + panel_bytes // (BYTES_PER_CYCLE * max(g.rows, 1))
    g.split = split_product(
        launch, 1, g.rows, g.panels, TALLEST if g.rows > TALLEST else 1, most_rows, 2.0 / PANEL, cycles
    )
    if 0 < g.rows <= TALLEST and g.split.chunks == 1:
        streams = max(g.panels * panel_bytes // (launch.threads * LEAST_STREAM), 1)
        launch.tasks = g.split.parts = min(g.split.parts, launch.threads * streams)
        launch.weights = SharedPanels(<const char**>&g.w.words, g.panels, panel_bytes)
    g.totals_at = g.split.chunk_rows * g.row_bytes
    launch.task = <Task>staged_piece
    launch.scratch = g.totals_at + 4 * PANEL * g.split.chunk_rows


KERNELS = {"BlockwiseGemm": <size_t>prepare_blockwise_gemm}
