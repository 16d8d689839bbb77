"""3x3 convolution by Winograd's F(4,3) or F(2,3): transform the tiles, one GEMM for each position, transform back.

A chunk of tiles goes through all three stages in L2, unless each is a step of its own. F(4,3) samples at 0, ±P, ±Q and
infinity. With P and Q reciprocal, it costs no more than with 1 and 2, and rounds about half as much.
A volume is a stack of images, whose channels are those of each plane under the window in turn.
Outputs that the transforms would not compute well enough are screened out first (screen.pyx).
"""
from libc.stdint cimport uint8_t
from libc.string cimport memset

from ..elementwise.chain cimport PostOps, apply_epilogue_to_rows, run_chain_in_place
from ..gemm.macrokernel cimport Product, multiply, product_floats, scales_rows, tile_height
from ..gemm.microkernel cimport PANEL
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport Panels, lay_out_weights, words_in
from ..gemm.partition cimport Piece, Split, piece_of, split_product
from ..gemm.window cimport Axis, Span, Window, inside
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share
from ..simd.claim cimport claim_floats
from ..simd.simd cimport LANES, load_upto, madd, opaque, splat, store, store_upto, vf, zeros
from .screen cimport (
    TRANSFORMED, Backlog, Screened, Tiling, add_to_backlog, clear_backlog, open_backlog, screen, screening_floats,
)

cdef extern from *:
    const float P "0.625f"
    const float Q "1.6f"


cdef struct Winograd:
    Int size  # of a tile of the output: 2 or 4
    Screened conv
    Panels b  # the positions' panels take turns
    # Derived:
    Int positions
    Int across  # tiles
    Int down
    Int tiles
    Split split
    Int scaled
    Int stride  # from tile to tile of the transformed input
    Int staged_floats  # for each position: the transformed input, the same when scaled, and the products
    Int scaled_floats
    Int product_floats
    Int chunk_at  # offset in scratch


cdef struct WinogradStage:  # the transform before a Gemm of the positions, or the one after it
    Winograd whole
    Int is_last
    float* values  # (positions, tiles, whole vectors of channels or of columns)
    Int position_stride
    Int tile_stride
    uint8_t* verdicts  # (lines of a tile, tiles, pixels of a line)


cdef struct Place:  # of a tile's outputs
    Int tile  # counted from the first of its chunk
    Int row
    Int lines
    Int pixels


cdef struct Chunk:  # some tiles, once screened
    uint8_t* verdicts  # (lines of a tile, tiles, pixels of a line)
    Int stride
    bint has_direct
    Place* live  # the tiles that have an output to transform
    Int live_count


cdef struct Strip:  # the tiles of a chunk that lie side by side
    Int tiles
    Int row
    Int lines
    Int pixels


cdef struct Corner:
    Int image
    Int y
    Int x


cdef inline Corner corner_of(const Winograd* w, Int tile) noexcept nogil:
    cdef Int line = tile // w.across
    return Corner(line // w.down, line % w.down * w.size, tile % w.across * w.size)


cdef inline Int row_of(const Winograd* w, Corner at) noexcept nogil:
    return (at.image * w.conv.window.y.positions + at.y) * w.conv.window.x.positions + at.x


cdef inline Strip strip_at(const Winograd* w, const Piece* piece, Int tile) noexcept nogil:
    cdef Corner at = corner_of(w, piece.row + tile)
    cdef Int tiles = min(w.across - at.x // w.size, piece.rows - tile)
    cdef Int lines = min(w.size, w.conv.window.y.positions - at.y)
    return Strip(tiles, row_of(w, at), lines, min(tiles * w.size, w.conv.window.x.positions - at.x))


cdef inline Place place_in(const Winograd* w, const Strip* strip, Int first_tile, Int index) noexcept nogil:
    cdef Int x = index * w.size
    return Place(first_tile + index, strip.row + x, strip.lines, min(strip.pixels - x, w.size))


cdef inline Tiling tiling_of(const Winograd* w) noexcept nogil:
    return Tiling(w.size, w.size, w.size + 2)


cdef inline void forward(int size, vf* d) noexcept nogil:
    cdef vf d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3], even, odd
    if size == 2:
        d[0], d[1], d[2], d[3] = d0 - d2, d1 + d2, d2 - d1, d3 - d1
        return
    d[0], d[5] = madd(splat(-P * P - Q * Q), d2, d0 + d[4]), madd(splat(-P * P - Q * Q), d3, d1 + d[5])
    even, odd = madd(splat(-Q * Q), d2, d[4]), madd(splat(-Q * Q), d1, d3)
    d[1], d[2] = madd(splat(P), odd, even), madd(splat(-P), odd, even)
    even, odd = madd(splat(-P * P), d2, d[4]), madd(splat(-P * P), d1, d3)
    d[3], d[4] = madd(splat(Q), odd, even), madd(splat(-Q), odd, even)


cdef inline void backward(int size, vf* m) noexcept nogil:
    cdef vf near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum, far_gap
    if size == 2:
        m[0], m[1] = m[0] + near_sum, near_gap + m[3]
        return
    far_sum, far_gap = m[3] + m[4], m[3] - m[4]
    m[0], m[1] = m[0] + near_sum + far_sum, madd(splat(P), near_gap, splat(Q) * far_gap)
    m[2] = madd(splat(P * P), near_sum, splat(Q * Q) * far_sum)
    m[3] = madd(splat(P * P * P), near_gap, madd(splat(Q * Q * Q), far_gap, m[5]))


cdef inline void transform_input(
    const Winograd* w, int size, Corner at, const float* plane, float* target, bint is_inside
) noexcept nogil:
    """`plane` is NULL in the padding. A tile that `is_inside` reads none, and only whole vectors."""
    cdef Int top = at.y - w.conv.window.y.before, left = at.x - w.conv.window.x.before
    cdef Int channel = 0, channels = w.conv.window.channels
    cdef Int line_step = w.conv.window.y.step, pixel_step = w.conv.window.x.step, position_stride = w.staged_floats
    cdef const float* source = (plane if plane else w.conv.images) + top * line_step + left * pixel_step
    cdef const float* pixel
    cdef float* position
    cdef unsigned lines = 0, columns = 0
    cdef vf half_done[6][6]
    cdef vf d[6]
    cdef Unrolled i, j
    for i in range(size + 2):
        lines |= (plane != NULL and 0 <= top + i < w.conv.window.y.length) << i
        columns |= (0 <= left + i < w.conv.window.x.length) << i
    while channel < channels:
        for i in range(size + 2):
            pixel = source + i * line_step + channel
            for j in range(size + 2):
                d[j] = zeros()
            if is_inside or lines >> i & 1:
                for j in range(size + 2):
                    if is_inside or columns >> j & 1:
                        d[j] = load_upto(pixel + j * pixel_step, LANES if is_inside else channels - channel)
                forward(size, d)
            for j in range(size + 2):
                half_done[j][i] = d[j]
        position = target + channel
        for j in range(size + 2):
            forward(size, half_done[j])
            for i in range(size + 2):
                store(position, half_done[j][i])
                position = <float*>opaque(position + position_stride)
        channel += LANES


cdef inline void transform_output(
    const Winograd* w, const PostOps* post, int size, const Place* at, const float* products, Int column, Int count,
    const Chunk* chunk,
) noexcept nogil:
    """Without the chunk's verdicts, all of the tile is stored."""
    cdef vf results[4][6]
    cdef vf m[6]
    cdef Int row = at.row, width = w.conv.window.x.positions, position_stride = w.product_floats
    cdef Int lines = at.lines if chunk else size, pixels = at.pixels if chunk else size
    cdef float* out
    cdef Unrolled i, j
    for j in range(size + 2):
        for i in range(size + 2):
            m[i] = load_upto(products, count)
            products = <const float*>opaque(products + position_stride)
        backward(size, m)
        for i in range(size):
            results[i][j] = m[i]
    for i in range(size):
        if i < lines:
            backward(size, results[i])
            apply_epilogue_to_rows(post, results[i], size, row, pixels, column, count)
            out = post.out + row * post.out_stride + column
            for j in range(size):
                if not chunk or (j < pixels and chunk.verdicts[i * chunk.stride + at.tile * size + j] == TRANSFORMED):
                    store_upto(out + j * post.out_stride, results[i][j], count)
        row += width


cdef inline Rows rows_at(const Winograd* w, float* scratch, Int position, Int count) noexcept nogil:
    if not w.scaled:
        return plain_rows(&w.b, scratch + position * w.staged_floats, count, w.stride)
    cdef Rows rows = scaled_rows(
        &w.b, scratch + w.positions * w.staged_floats + position * w.scaled_floats, w.split.chunk_rows
    )
    rows.count = count
    return rows


cdef inline bint spans(const Axis* axis, Int position, Int pixels) noexcept nogil:
    return 0 <= position - axis.before <= axis.length - pixels


cdef void transform_tile(const Winograd* w, Int tile, float* target) noexcept nogil:
    cdef const Window* window = &w.conv.window
    cdef Corner at = corner_of(w, tile)
    cdef Span z = inside(&window.z, at.image % window.z.positions)
    cdef const float* volume = w.conv.images + at.image // window.z.positions * window.image_step
    cdef const float* plane
    cdef Int tap
    for tap in range(window.z.taps):
        plane = volume + (z.origin + tap * window.z.dilation) * window.z.step if z.first <= tap < z.end else NULL
        if w.size == 2:
            transform_input(w, 2, at, plane, target + tap * window.channels, False)
        elif plane and window.channels % LANES == 0 and spans(&window.y, at.y, 6) and spans(&window.x, at.x, 6):
            transform_input(w, 4, at, plane, target + tap * window.channels, True)
        else:
            transform_input(w, 4, at, plane, target + tap * window.channels, False)


cdef inline bint is_live(const Winograd* w, const Strip* strip, const Chunk* chunk, Int tile, Int x) noexcept nogil:
    cdef Int line, pixel
    for line in range(strip.lines):
        for pixel in range(min(w.size, strip.pixels - x)):
            if chunk.verdicts[line * chunk.stride + tile * w.size + pixel] == TRANSFORMED:
                return True
    return False


cdef void screen_chunk(const Winograd* w, const Piece* piece, Chunk* chunk, float* spare) noexcept nogil:
    cdef Int i, tile = 0
    cdef Strip strip
    chunk.has_direct = False
    chunk.live_count = 0
    while tile < piece.rows:
        strip = strip_at(w, piece, tile)
        if screen(&w.conv, tiling_of(w), strip.row, strip.pixels, chunk.verdicts + tile * w.size, chunk.stride, spare):
            chunk.has_direct = True
        for i in range(strip.tiles):
            if not w.b.in_order or is_live(w, &strip, chunk, tile + i, i * w.size):  # fewer rows could sum otherwise
                chunk.live[chunk.live_count] = place_in(w, &strip, tile, i)
                chunk.live_count += 1
        tile += strip.tiles


cdef void transform_chunk(const Winograd* w, const Piece* piece, const Chunk* chunk, float* scratch) noexcept nogil:
    cdef Int first, count, i, position
    cdef float* target
    cdef Rows rows
    for first from 0 <= first < chunk.live_count by LANES:
        count = min(chunk.live_count - first, <Int>LANES)
        for i in range(count):
            target = scratch + (i if w.scaled else first + i) * w.stride
            transform_tile(w, piece.row + chunk.live[first + i].tile, target)
        for position in range(w.positions if w.scaled else 0):
            rows = rows_at(w, scratch, position, chunk.live_count)
            scale_rows(&rows, &w.b, first, count, scratch + position * w.staged_floats, w.stride)


cdef inline void claim_results(const Winograd* w, const Chunk* chunk, Int panel, Int position) noexcept nogil:
    """One position's share of the memory that the panel's results go to, which arrives while it is multiplied."""
    cdef Int line, pixel, lines = chunk.live_count * 4, columns = min(w.b.columns - panel * PANEL, <Int>PANEL)
    cdef Int stride = w.conv.post.out_stride
    cdef const Place* at
    cdef const float* out
    for line in range(share(lines, position, w.positions), share(lines, position + 1, w.positions)):
        at = chunk.live + line // 4
        out = w.conv.post.out + (at.row + line % 4 * w.conv.window.x.positions) * stride + panel * PANEL
        for pixel in range(at.pixels if line % 4 < at.lines else 0):
            claim_floats(out + pixel * stride, columns)


cdef void finish_panel(const Winograd* w, const Chunk* chunk, Int panel, const float* products) noexcept nogil:
    cdef Int i, column, first = panel * PANEL, end = min(first + PANEL, w.b.columns)
    cdef PostOps post = w.conv.post  # a copy, which no store can alias
    cdef const Place* at
    cdef const float* sums
    for i in range(chunk.live_count):
        at = chunk.live + i
        for column from first <= column < end by LANES:
            sums = products + i * PANEL + column - first
            if w.size == 2:
                transform_output(w, &post, 2, at, sums, column, end - column, chunk)
            elif at.lines == at.pixels == 4 and column + LANES <= end and not chunk.has_direct:
                transform_output(w, &post, 4, at, sums, column, LANES, NULL)
            else:
                transform_output(w, &post, 4, at, sums, column, end - column, chunk)


cdef void convolve_directly(const Winograd* w, const Piece* piece, const Chunk* chunk, float* spare) noexcept nogil:
    cdef Int line, tile = 0
    cdef const uint8_t* verdicts
    cdef Backlog backlog
    cdef Strip strip
    open_backlog(&backlog, &w.conv, piece.first_panel, piece.end_panel, spare)
    while tile < piece.rows:
        strip = strip_at(w, piece, tile)
        for line in range(strip.lines):
            verdicts = chunk.verdicts + line * chunk.stride + tile * w.size
            add_to_backlog(&backlog, strip.row + line * w.conv.window.x.positions, verdicts, strip.pixels)
        tile += strip.tiles
    clear_backlog(&backlog)


cdef void finish_piece(const Winograd* w, const Piece* piece, const Chunk* chunk, float* spare) noexcept nogil:
    """The outputs that were not transformed, and then the chain on all."""
    cdef Int line, row, tile = 0, column = piece.first_panel * PANEL
    cdef Int columns = min(piece.end_panel * PANEL, w.b.columns) - column
    cdef Strip strip
    if chunk.has_direct:
        convolve_directly(w, piece, chunk, spare)
    while w.conv.post.chain and tile < piece.rows:
        strip = strip_at(w, piece, tile)
        for line in range(strip.lines):
            row = strip.row + line * w.conv.window.x.positions
            run_chain_in_place(&w.conv.post, row, strip.pixels, column, columns)
        tile += strip.tiles


cdef void winograd_piece(const Winograd* w, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&w.split, index, w.tiles, w.b.panels)
    cdef float* scratch = <float*>worker.scratch
    cdef float* products = scratch + w.positions * (w.staged_floats + w.scaled_floats)
    cdef float* spare = products + w.positions * w.product_floats
    cdef Chunk* chunk = <Chunk*>(scratch + w.chunk_at)
    cdef Int panel, position
    cdef Rows rows
    cdef Product p
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        chunk.live = <Place*>(chunk + 1)
        chunk.verdicts = <uint8_t*>(chunk.live + piece.rows)
        chunk.stride = piece.rows * w.size
        screen_chunk(w, &piece, chunk, spare)
        transform_chunk(w, &piece, chunk, scratch)
    memset(&p, 0, sizeof(p))
    p.a = &rows
    p.b = &w.b
    p.cold = True
    p.out_stride = PANEL
    p.spare = spare
    for panel in range(piece.first_panel, piece.end_panel if chunk.live_count else 0):
        p.columns = min(w.b.columns - panel * PANEL, <Int>PANEL)
        for position in range(w.positions):
            rows = rows_at(w, scratch, position, chunk.live_count)
            p.panel = w.b.data + (panel * w.positions + position) * w.b.panel_bytes
            p.out = products + position * w.product_floats
            claim_results(w, chunk, panel, position)
            multiply(&p)
        finish_panel(w, chunk, panel, products)
    finish_piece(w, &piece, chunk, spare)


cdef void stage_piece(const WinogradStage* s, Int index, Worker* worker) noexcept nogil:
    cdef const Winograd* w = &s.whole
    cdef Int panel
    cdef Piece piece = piece_of(&w.split, index, w.tiles, w.b.panels)
    cdef Strip strip = strip_at(w, &piece, 0)
    cdef Place only = place_in(w, &strip, 0, 0)
    cdef float* values = s.values + piece.row * s.tile_stride
    cdef Chunk chunk = Chunk(s.verdicts + piece.row * w.size, w.tiles * w.size, True, &only, 1)
    if not s.is_last:
        screen_chunk(w, &piece, &chunk, <float*>worker.scratch)
        transform_tile(w, piece.row, values)
        return
    for panel in range(piece.first_panel, piece.end_panel):
        finish_panel(w, &chunk, panel, values + panel * PANEL)
    finish_piece(w, &piece, &chunk, <float*>worker.scratch)


cdef Int count_tiles(Winograd* w) noexcept nogil:
    lay_out_weights(&w.b)
    lay_out_weights(&w.conv.direct)
    w.positions = (w.size + 2) * (w.size + 2)
    w.across, w.down = ceil_div(w.conv.window.x.positions, w.size), ceil_div(w.conv.window.y.positions, w.size)
    w.tiles = w.conv.batch * w.conv.window.z.positions * w.down * w.across
    return w.tiles


cdef void prepare_stage(WinogradStage* s, Launch* launch) noexcept nogil:
    """A task has one tile."""
    cdef Winograd* w = &s.whole
    cdef Int tiles = count_tiles(w)
    w.staged_floats = w.product_floats = s.position_stride
    w.split = split_product(launch, 1, tiles, w.b.panels if s.is_last else 1, 1, 1, 0, w.positions * PANEL)
    launch.task, launch.flushes = <Task>stage_piece, True
    launch.scratch = 4 * screening_floats(&w.conv, tiling_of(w), w.size)


cdef void prepare_winograd(Winograd* w, Launch* launch) noexcept nogil:
    cdef Int tiles = count_tiles(w), words = w.positions * words_in(&w.b, w.b.depth)
    cdef bint weights_stay = w.positions * w.b.panels * w.b.panel_bytes <= l2_bytes * 5 // 8
    w.scaled = scales_rows(&w.b, tiles)
    w.split = split_product(
        launch, 1, tiles, w.b.panels, tile_height(w.scaled), 16 if weights_stay else max(32, l2_bytes // (8 * words)),
        4.0 / PANEL, words,
    )
    # One vector more than is needed keeps the positions in different cache sets.
    w.stride = round_up(w.b.depth, LANES)
    w.staged_floats = (<Int>LANES if w.scaled else w.split.chunk_rows) * w.stride + LANES
    w.scaled_floats = scaled_floats(&w.b, w.split.chunk_rows) if w.scaled else 0
    w.product_floats = w.split.chunk_rows * PANEL + LANES
    cdef Int screening = screening_floats(&w.conv, tiling_of(w), w.split.chunk_rows * w.size)
    cdef Int spare = max(product_floats(&w.b, w.split.chunk_rows), screening)
    w.chunk_at = w.positions * (w.staged_floats + w.scaled_floats + w.product_floats) + spare
    launch.task, launch.flushes = <Task>winograd_piece, True
    launch.scratch = 4 * w.chunk_at + sizeof(Chunk) + w.split.chunk_rows * (sizeof(Place) + w.size * w.size)


KERNELS = {"Winograd": <size_t>prepare_winograd, "WinogradStage": <size_t>prepare_stage}
POINTS = {2: (0, 1, -1), 4: (0, P, -P, Q, -Q)}
