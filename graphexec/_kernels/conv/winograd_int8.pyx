"""3x3 int8 convolution by Winograd's F(4,3) on int16, with exactly the sums that the direct algorithm gives.

It samples at 0, ±1, ±2 and infinity. With their denominators cleared, the transformed pixels and weights fit int16,
and the result is 576 times too large. Sums wrap modulo 2**32, where 9 can be divided out; the other 64 goes into
the scale. So a true sum must be under 2**25.
"""
cimport numpy as cnp
from libc.stdint cimport int16_t, uint8_t, uint32_t
from libc.string cimport memset

from ..gemm.microkernel cimport (
    CHUNK, PAIRED_SHORTS, PANEL, SCALED_ROWS, SHORTS, VECTORS, Tile, paired_chunks, run_microkernel,
)
from ..gemm.partition cimport Piece, Split, piece_of, split_product
from ..gemm.window cimport Window
from ..quantised.int8_epilogue cimport (
    INT8, INT8_WITH_RESIDUAL, Ending, Epilogue, Rescaling, finish_vector, move_down, prepare_epilogue,
)
from ..quantised.requantise cimport Coding, unsigned_zero
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up
from ..simd.simd cimport (
    LANES, add16, add32, as_bits, dot16, from_bits, lane_totals, load, load_upto, multiply32, shift_left, shift_left16,
    shift_right, splat, splat_int, store, subtract16, subtract32, vf, vi, zeros,
)

cnp.import_array()

cdef enum:
    POSITIONS = 36
    NINTH = 954437177  # modulo 2**32
    TERM_ROWS = LANES // SCALED_ROWS  # positions whose row terms one vector holds


cdef struct WinogradInt8:
    Window window  # its channels are whole words
    const uint8_t* images
    Coding coding
    Int batch
    Int columns  # whole vectors
    const float* b  # (panels, POSITIONS, 1 + words, PANEL): the pair terms, then words of two int16
    Int paired
    Rescaling rescaling  # to int8
    # Derived:
    Int words  # of two channels, with zero weights up to a whole vector of bytes
    Int across  # tiles
    Int down
    Int panels
    Split split
    Int group_floats  # of transformed input, for SCALED_ROWS tiles at one position; their row terms come last
    Int product_floats  # for each position
    Int products_at


cdef inline void spread(vi* d) noexcept nogil:
    """Six pixels to their six positions, in int16."""
    cdef vi outer = subtract16(d[4], d[2]), inner = subtract16(d[3], d[1])
    cdef vi even = subtract16(d[4], shift_left16(d[2], 2)), odd = subtract16(d[3], shift_left16(d[1], 2))
    d[0] = add16(shift_left16(subtract16(d[0], d[2]), 2), outer)
    d[5] = subtract16(subtract16(d[5], d[3]), shift_left16(inner, 2))
    d[1], d[2] = add16(even, odd), subtract16(even, odd)
    d[3], d[4] = add16(outer, add16(inner, inner)), subtract16(outer, add16(inner, inner))


cdef inline void collect(vi* m) noexcept nogil:
    """Six positions to 24 times their four outputs, given the factors that are in the weights (WEIGHTINGS)."""
    cdef vi near_sum = shift_left(add32(m[1], m[2]), 1), near_gap = shift_left(subtract32(m[1], m[2]), 1)
    cdef vi far_sum = add32(m[3], m[4]), far_gap = shift_left(subtract32(m[3], m[4]), 1)
    m[0], m[1] = add32(add32(m[0], near_sum), far_sum), add32(near_gap, far_gap)
    m[2], m[3] = add32(near_sum, shift_left(far_sum, 2)), add32(near_gap, shift_left(add32(far_gap, m[5]), 2))


cdef void spread_tile(const WinogradInt8* w, Int tile, float* target) noexcept nogil:
    """A vector of bytes becomes two of int16: its even channels, and its odd ones."""
    cdef Int line = tile // w.across, top = line % w.down * 4 - w.window.y.before
    cdef Int left = tile % w.across * 4 - w.window.x.before, line_step = w.window.y.step, pixel_step = w.window.x.step
    cdef const uint8_t* corner = w.images + line // w.down * w.window.image_step + top * line_step + left * pixel_step
    cdef vi flip = splat_int(<unsigned>w.coding.flip * 0x01010101), zero = splat_int(unsigned_zero(&w.coding) * 0x10001)
    cdef Int vector, remaining, position_stride = w.group_floats
    cdef unsigned lines = 0, columns = 0
    cdef const uint8_t* pixel
    cdef float* position
    cdef vi half_done[6][6]
    cdef vi d[6]
    cdef Unrolled i, j
    for i in range(6):
        lines |= (0 <= top + i < w.window.y.length) << i
        columns |= (0 <= left + i < w.window.x.length) << i
    for vector in range(w.words // LANES):
        remaining = w.window.channels // 4 - vector // 2 * LANES
        for i in range(6):
            pixel = corner + i * line_step + vector // 2 * 4 * LANES
            for j in range(6):
                d[j] = splat_int(0)
                if lines >> i & columns >> j & 1:
                    d[j] = as_bits(load_upto(<const float*>(pixel + j * pixel_step), remaining)) ^ flip
                    d[j] = subtract16(shift_right(d[j], vector % 2 * 8) & splat_int(0x00ff00ff), zero)
            spread(d)
            for j in range(6):
                half_done[j][i] = d[j]
        position = target + vector // 3 * SCALED_ROWS * CHUNK + vector % 3 * LANES
        for j in range(6):
            spread(half_done[j])
            for i in range(6):
                store(position, from_bits(half_done[j][i]))
                position += position_stride


cdef void add_row_terms(const WinogradInt8* w, float* group) noexcept nogil:
    """What the pair trick leaves over, for each row at each position."""
    cdef Int _, chunk, chunks = paired_chunks(w.words, True), position_stride = w.group_floats
    cdef vf products[LANES]
    cdef float terms[LANES]
    cdef const float* row
    cdef Unrolled i
    for _ in range(POSITIONS // TERM_ROWS):
        for i in range(LANES):
            products[i] = zeros()
        for chunk in range(chunks):
            for i in range(LANES):
                row = group + i // SCALED_ROWS * position_stride + (chunk * SCALED_ROWS + i % SCALED_ROWS) * CHUNK
                products[i] = dot16(load(row), load(row + LANES), products[i])
        store(terms, from_bits(subtract32(splat_int(0), lane_totals(products))))
        for i in range(LANES):
            group[(i // SCALED_ROWS + 1) * position_stride - LANES + i % SCALED_ROWS] = terms[i]
        group += TERM_ROWS * position_stride


cdef inline Int group_height(Int tiles) noexcept nogil:
    return ceil_div(tiles, ceil_div(tiles, SCALED_ROWS))


cdef void spread_chunk(const WinogradInt8* w, const Piece* piece, float* group) noexcept nogil:
    cdef Int tile, height = group_height(piece.rows)
    for tile in range(piece.rows):
        spread_tile(w, piece.row + tile, group + tile % height * CHUNK)
        if (tile + 1) % height == 0 or tile + 1 == piece.rows:
            if w.paired:
                add_row_terms(w, group)
            group += POSITIONS * w.group_floats


cdef void multiply_positions(const WinogradInt8* w, Int tiles, Int panel, float* scratch) noexcept nogil:
    cdef Int position, group, height = group_height(tiles), groups = ceil_div(tiles, height)
    cdef Int words = w.words, block = (1 + words) * PANEL
    cdef const float* b = w.b + panel * POSITIONS * block
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.words, t.columns, t.out_stride = words, PANEL, PANEL
    t.a_stride, t.ahead_stride = w.group_floats // SCALED_ROWS, min(ceil_div(4 * PANEL, groups), <Int>CACHE_LINE)
    for position in range(POSITIONS):
        t.b_scales, t.b, t.ahead = b - PANEL, <const char*>(b + PANEL), <const char*>(b + block)
        for group in range(groups):
            t.a = scratch + (group * POSITIONS + position) * w.group_floats
            t.a_terms = t.a + w.group_floats - LANES
            t.out = scratch + w.products_at + position * w.product_floats + group * height * PANEL
            run_microkernel(&t, PAIRED_SHORTS if w.paired else SHORTS, 0, min(height, tiles - group * height))
            t.ahead += words * t.ahead_stride
        b += block


cdef inline void collect_tile(
    const WinogradInt8* w, Epilogue epilogue, Ending ending, Int tile, const float* products, int j
) noexcept nogil:
    """One vector of columns."""
    cdef Int line = tile // w.across, top = line % w.down * 4, left = tile % w.across * 4
    cdef Int height = w.window.y.positions, width = w.window.x.positions, position_stride = w.product_floats
    cdef vi results[4][6]
    cdef vi m[6]
    cdef Unrolled y, x
    for x in range(6):
        for y in range(6):
            m[y] = as_bits(load(products))
            products += position_stride
        collect(m)
        for y in range(4):
            results[y][x] = m[y]
    move_down(&epilogue, (line // w.down * height + top) * width + left)
    for y in range(4):
        if top + y < height:
            collect(results[y])
            for x in range(4):
                if left + x < width:
                    finish_vector(&epilogue, ending, multiply32(results[y][x], splat_int(NINTH)), j, LANES)
                move_down(&epilogue, 1)
            move_down(&epilogue, width - 4)


cdef void collect_panel(const WinogradInt8* w, const Piece* piece, Int column, const float* products) noexcept nogil:
    cdef Int tile, j, columns = min(w.columns - column, <Int>PANEL)
    cdef Epilogue epilogue
    prepare_epilogue(&epilogue, &w.rescaling, 0, column, columns)
    for j in range(VECTORS):
        epilogue.scale[j] = epilogue.scale[j] * splat(1.0 / 64)
    for tile in range(piece.rows):
        for j in range(columns // LANES):
            if epilogue.ending == INT8:
                collect_tile(w, epilogue, INT8, piece.row + tile, products + tile * PANEL + j * LANES, j)
            else:
                collect_tile(w, epilogue, INT8_WITH_RESIDUAL, piece.row + tile, products + tile * PANEL + j * LANES, j)


cdef void winograd_int8_piece(const WinogradInt8* w, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&w.split, index, w.batch * w.down * w.across, w.panels)
    cdef float* scratch = <float*>worker.scratch
    cdef Int panel
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        spread_chunk(w, &piece, scratch)
    for panel in range(piece.first_panel, piece.end_panel):
        multiply_positions(w, piece.rows, panel, scratch)
        collect_panel(w, &piece, panel * PANEL, scratch + w.products_at)


cdef void prepare_winograd_int8(WinogradInt8* w, Launch* launch) noexcept nogil:
    w.across, w.down = ceil_div(w.window.x.positions, 4), ceil_div(w.window.y.positions, 4)
    w.panels = ceil_div(w.columns, PANEL)
    w.words = round_up(w.window.channels, 4 * LANES) // 2
    cdef Int words = w.words, row_bytes = 4 * POSITIONS * words
    cdef Int most_tiles = 16 if w.columns * row_bytes <= l2_bytes // 2 else max(32, l2_bytes // 2 // row_bytes)
    w.split = split_product(
        launch, 1, w.batch * w.down * w.across, w.panels, 1, most_tiles, 4.0 / PANEL, POSITIONS * words
    )
    w.group_floats = SCALED_ROWS * round_up(words, CHUNK) + LANES
    w.product_floats = w.split.chunk_rows * PANEL + LANES  # the extra vector keeps positions in different cache sets
    w.products_at = ceil_div(w.split.chunk_rows, SCALED_ROWS) * POSITIONS * w.group_floats
    launch.task, launch.scratch = <Task>winograd_int8_piece, 4 * (w.products_at + POSITIONS * w.product_floats)


cdef inline void weigh(const int16_t* taps, int16_t* positions, Int stride) noexcept nogil:
    """Three words of taps for each column of a panel, to their six positions."""
    cdef Int at
    cdef int16_t first, middle, last
    for at in range(2 * PANEL):
        first = taps[at]
        middle = taps[2 * PANEL + at]
        last = taps[4 * PANEL + at]
        positions[at] = 6 * first
        positions[stride + at] = -2 * (first + middle + last)
        positions[2 * stride + at] = -2 * (first - middle + last)
        positions[3 * stride + at] = first + 2 * middle + 4 * last
        positions[4 * stride + at] = first - 2 * middle + 4 * last
        positions[5 * stride + at] = 6 * last


cdef void transform_word(const char* filters, const Int* strides, Int columns, int16_t* out, Int stride) noexcept nogil:
    """A channel and the next but one, for the columns of a panel. Positions run down each column of a tile first."""
    cdef int16_t taps[3][2 * PANEL]
    cdef int16_t lines[6][3][2 * PANEL]
    cdef const char* tap
    cdef Int x, y, column
    memset(taps, 0, sizeof(taps))
    for y in range(3):
        for x in range(3):
            for column in range(columns):
                tap = filters + y * strides[0] + x * strides[1] + column * strides[3]
                taps[x][2 * column] = (<const int16_t*>tap)[0]
                taps[x][2 * column + 1] = (<const int16_t*>(tap + 2 * strides[2]))[0]
        weigh(taps[0], lines[0][y], 3 * 2 * PANEL)
    for x in range(6):
        weigh(lines[x][0], out + 6 * x * stride, stride)


cdef void set_pair_terms(uint32_t* terms, Int words) noexcept nogil:
    """Of the words that follow `terms`. Of each three vectors of them, the first two are a pair."""
    cdef const float* rows = <const float*>(terms + PANEL)
    cdef const float* pair
    cdef vf totals[VECTORS]
    cdef Int first, word
    cdef Unrolled vector
    for vector in range(VECTORS):
        totals[vector] = zeros()
    for first from 0 <= first < words - LANES by 3 * LANES:
        for word in range(first, first + LANES):
            for vector in range(VECTORS):
                pair = rows + word * PANEL + vector * LANES
                totals[vector] = dot16(load(pair), load(pair + LANES * PANEL), totals[vector])
    for vector in range(VECTORS):
        store(<float*>terms + vector * LANES, from_bits(subtract32(splat_int(0), as_bits(totals[vector]))))


def transform_weights(cnp.ndarray filters, cnp.ndarray b):
    """Fill `WinogradInt8.b` from aligned int16 of (3, 3, channels, columns)."""
    cdef Int words = filters.shape[2] // 2, columns = filters.shape[3], stride = (1 + words) * PANEL
    cdef const Int* strides = <const Int*>filters.strides
    cdef uint32_t* panel = <uint32_t*>b.data
    cdef Int first, word, vector, channel, position
    cdef const char* taps
    with nogil:
        for first from 0 <= first < columns by PANEL:
            for word in range(words):
                # Of each vector of bytes, the even channels make one vector of words and the odd channels the next.
                vector = word // LANES
                channel = vector // 2 * 4 * LANES + word % LANES * 4 + vector % 2
                taps = filters.data + channel * strides[2] + first * strides[3]
                transform_word(
                    taps, strides, min(columns - first, <Int>PANEL), <int16_t*>(panel + (1 + word) * PANEL), 2 * stride
                )
            for position in range(POSITIONS):
                set_pair_terms(panel + position * stride, words)
            panel += POSITIONS * stride


KERNELS = {"WinogradInt8": <size_t>prepare_winograd_int8}
