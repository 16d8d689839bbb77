"""3x3 convolution by Winograd's F(4,3) or F(2,3): transform the tiles, one GEMM for each position, transform back.

A chunk of tiles goes through all three stages in L2, unless each is a step of its own. F(4,3) samples at 0, ±P, ±Q and
infinity. With P and Q reciprocal, it costs no more than with 1 and 2, and rounds about half as much.
"""
from libc.string cimport memset

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain_in_place
from ..gemm.im2col cimport im2col
from ..gemm.macrokernel cimport Product, multiply, product_floats, scales_rows, tile_height
from ..gemm.microkernel cimport PANEL
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport Panels, lay_out_weights, words_in
from ..gemm.partition cimport Piece, Split, piece_of, split_product
from ..gemm.window cimport Window
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, round_up
from ..simd.simd cimport LANES, any_lane, is_unequal, load, load_upto, madd, splat, store, store_upto, vf, zeros

cdef extern from *:
    const float P "0.625f"
    const float Q "1.6f"


cdef struct Winograd:
    Int size  # of a tile of the output: 2 or 4
    Window window
    const float* images
    Int batch
    Panels b  # the positions' panels take turns
    Panels direct  # the weights as they are, for tiles that meet Inf or NaN
    PostOps post
    # Derived:
    Int positions
    Int across  # tiles
    Int down
    Split split
    Int scaled
    Int stride  # from tile to tile of the transformed input
    Int staged_floats  # for each position: the transformed input, the same when scaled, and the products
    Int scaled_floats
    Int product_floats


cdef struct WinogradStage:  # the transform before a Gemm of the positions, or the one after it
    Winograd whole
    Int is_last
    float* values  # (positions, tiles, whole vectors of channels or of columns)
    Int position_stride
    Int tile_stride


cdef struct Corner:
    Int image
    Int y
    Int x


cdef inline Corner corner_of(const Winograd* w, Int tile) noexcept nogil:
    cdef Int line = tile // w.across
    return Corner(line // w.down, line % w.down * w.size, tile % w.across * w.size)


cdef inline Int row_of(const Winograd* w, Corner at) noexcept nogil:
    return (at.image * w.window.y.positions + at.y) * w.window.x.positions + at.x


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


cdef inline void transform_input(const Winograd* w, int size, Int tile, float* target) noexcept nogil:
    cdef Corner at = corner_of(w, tile)
    cdef Int top = at.y - w.window.y.before, left = at.x - w.window.x.before, channel = 0, channels = w.window.channels
    cdef Int line_step = w.window.y.step, pixel_step = w.window.x.step, position_stride = w.staged_floats
    cdef const float* source = w.images + at.image * w.window.image_step + top * line_step + left * pixel_step
    cdef const float* pixel
    cdef float* position
    cdef unsigned lines = 0, columns = 0
    cdef vf half_done[6][6]
    cdef vf d[6]
    cdef Unrolled i, j
    for i in range(size + 2):
        lines |= (0 <= top + i < w.window.y.length) << i
        columns |= (0 <= left + i < w.window.x.length) << i
    while channel < channels:
        for i in range(size + 2):
            pixel = source + i * line_step + channel
            for j in range(size + 2):
                d[j] = zeros()
            if lines >> i & 1:
                for j in range(size + 2):
                    if columns >> j & 1:
                        d[j] = load_upto(pixel + j * pixel_step, channels - channel)
                forward(size, d)
            for j in range(size + 2):
                half_done[j][i] = d[j]
        position = target + channel
        for j in range(size + 2):
            forward(size, half_done[j])
            for i in range(size + 2):
                store(position, half_done[j][i])
                position += position_stride
        channel += LANES


cdef inline bint transform_output(
    const Winograd* w, PostOps post, int size, Corner at, const float* products, Int column, Int count
) noexcept nogil:
    """False, with nothing stored, if a result is not finite: the transforms spread it over the whole tile."""
    cdef vf results[4][6]
    cdef vf m[6]
    cdef vf total = zeros()
    cdef Int row = row_of(w, at), width = w.window.x.positions, position_stride = w.product_floats
    cdef Int lines = w.window.y.positions - at.y, pixels = width - at.x
    cdef Unrolled i, j
    for j in range(size + 2):
        for i in range(size + 2):
            m[i] = load_upto(products, count)
            products += position_stride
        backward(size, m)
        for i in range(size):
            results[i][j] = m[i]
    for j in range(size + 2):  # every product feeds the first line or the last
        total = total + (results[0][j] + results[size - 1][j])
    if any_lane(is_unequal(total - total, zeros())):
        return False
    for i in range(size):
        if i < lines:
            backward(size, results[i])
            for j in range(size):
                if j < pixels:
                    store_upto(
                        post.out + (row + j) * post.out_stride + column,
                        apply_epilogue(&post, results[i][j], row + j, column, count), count,
                    )
        row += width
    return True


cdef void convolve_directly(const Winograd* w, Corner at, Int column, Int count, float* spare) noexcept nogil:
    """One vector of columns of one tile."""
    cdef Int line, pixel, row, pixels = min(w.size, w.window.x.positions - at.x)
    cdef float* patches = spare + product_floats(&w.direct, 4)
    cdef Rows rows = plain_rows(&w.direct, patches, pixels, w.direct.depth)
    cdef Product p
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.columns, p.out, p.out_stride, p.spare = &rows, &w.direct, PANEL, spare, PANEL, spare
    p.panel = w.direct.data + column // PANEL * w.direct.panel_bytes
    for line in range(min(w.size, w.window.y.positions - at.y)):
        row = row_of(w, at) + line * w.window.x.positions
        im2col(&w.window, w.images, row, pixels, patches, w.direct.depth)
        multiply(&p)
        for pixel in range(pixels):
            store_upto(
                w.post.out + (row + pixel) * w.post.out_stride + column,
                apply_epilogue(&w.post, load(spare + pixel * PANEL + column % PANEL), row + pixel, column, count),
                count,
            )


cdef inline Rows rows_at(const Winograd* w, float* scratch, Int position, Int count) noexcept nogil:
    if not w.scaled:
        return plain_rows(&w.b, scratch + position * w.staged_floats, count, w.stride)
    cdef Rows rows = scaled_rows(
        &w.b, scratch + w.positions * w.staged_floats + position * w.scaled_floats, w.split.chunk_rows
    )
    rows.count = count
    return rows


cdef void transform_tile(const Winograd* w, Int tile, float* target) noexcept nogil:
    if w.size == 4:
        transform_input(w, 4, tile, target)
    else:
        transform_input(w, 2, tile, target)


cdef void transform_chunk(const Winograd* w, const Piece* piece, float* scratch) noexcept nogil:
    cdef Int group, first, count, tile, position
    cdef Rows rows
    for group in range(ceil_div(piece.rows, LANES)):
        first, count = group * LANES, min(piece.rows - group * LANES, <Int>LANES)
        for tile in range(count):
            transform_tile(w, piece.row + first + tile, scratch + (tile if w.scaled else first + tile) * w.stride)
        for position in range(w.positions if w.scaled else 0):
            rows = rows_at(w, scratch, position, piece.rows)
            scale_rows(&rows, &w.b, first, count, scratch + position * w.staged_floats, w.stride)


cdef void finish_panel(
    const Winograd* w, const Piece* piece, Int panel, const float* products, Int stride, float* spare
) noexcept nogil:
    cdef Int tile, j, column, count
    cdef Corner at
    cdef bint finite
    for tile in range(piece.rows):
        at = corner_of(w, piece.row + tile)
        for j in range(ceil_div(min(w.b.columns - panel * PANEL, <Int>PANEL), LANES)):
            column = panel * PANEL + j * LANES
            count = w.b.columns - column
            if w.size == 4:
                finite = transform_output(w, w.post, 4, at, products + tile * stride + j * LANES, column, count)
            else:
                finite = transform_output(w, w.post, 2, at, products + tile * stride + j * LANES, column, count)
            if not finite:
                convolve_directly(w, at, column, count, spare)


cdef void run_chain_on_piece(const Winograd* w, const Piece* piece) noexcept nogil:
    cdef Int tile = piece.row, column = piece.first_panel * PANEL, line, tiles, pixels
    cdef Int columns = min(piece.end_panel * PANEL, w.b.columns) - column
    cdef Corner at
    while tile < piece.row + piece.rows:
        at, tiles = corner_of(w, tile), min(w.across - tile % w.across, piece.row + piece.rows - tile)
        pixels = min(tiles * w.size, w.window.x.positions - at.x)
        for line in range(min(w.size, w.window.y.positions - at.y)):
            run_chain_in_place(&w.post, row_of(w, at) + line * w.window.x.positions, pixels, column, columns)
        tile += tiles


cdef void winograd_piece(const Winograd* w, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&w.split, index, w.batch * w.down * w.across, w.b.panels)
    cdef float* scratch = <float*>worker.scratch
    cdef float* products = scratch + w.positions * (w.staged_floats + w.scaled_floats)
    cdef Int panel, position
    cdef Rows rows
    cdef Product p
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        transform_chunk(w, &piece, scratch)
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.cold, p.out_stride, p.spare = &rows, &w.b, True, PANEL, products + w.positions * w.product_floats
    for panel in range(piece.first_panel, piece.end_panel):
        p.columns = min(w.b.columns - panel * PANEL, <Int>PANEL)
        for position in range(w.positions):
            rows = rows_at(w, scratch, position, piece.rows)
            p.panel = w.b.data + (panel * w.positions + position) * w.b.panel_bytes
            p.out = products + position * w.product_floats
            multiply(&p)
        finish_panel(w, &piece, panel, products, PANEL, p.spare)
    if w.post.chain:
        run_chain_on_piece(w, &piece)


cdef void stage_piece(const WinogradStage* s, Int index, Worker* worker) noexcept nogil:
    cdef const Winograd* w = &s.whole
    cdef Piece piece = piece_of(&w.split, index, w.batch * w.down * w.across, w.b.panels)
    cdef float* values = s.values + piece.row * s.tile_stride
    cdef Int panel
    if not s.is_last:
        transform_tile(w, piece.row, values)
        return
    for panel in range(piece.first_panel, piece.end_panel):
        finish_panel(w, &piece, panel, values + panel * PANEL, s.tile_stride, <float*>worker.scratch)
    if w.post.chain:
        run_chain_on_piece(w, &piece)


cdef inline Int direct_floats(const Winograd* w) noexcept nogil:
    return product_floats(&w.direct, 4) + 4 * w.direct.depth


cdef Int count_tiles(Winograd* w) noexcept nogil:
    lay_out_weights(&w.b)
    lay_out_weights(&w.direct)
    w.positions = (w.size + 2) * (w.size + 2)
    w.across, w.down = ceil_div(w.window.x.positions, w.size), ceil_div(w.window.y.positions, w.size)
    return w.batch * w.down * w.across


cdef void prepare_stage(WinogradStage* s, Launch* launch) noexcept nogil:
    """A task has one tile."""
    cdef Winograd* w = &s.whole
    cdef Int tiles = count_tiles(w)
    w.staged_floats = w.product_floats = s.position_stride
    w.split = split_product(launch, 1, tiles, w.b.panels if s.is_last else 1, 1, 1, 0, w.positions * PANEL)
    launch.task, launch.flushes, launch.scratch = <Task>stage_piece, True, 4 * direct_floats(w)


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
    cdef Int spare = max(product_floats(&w.b, w.split.chunk_rows), direct_floats(w))
    launch.task, launch.flushes = <Task>winograd_piece, True
    launch.scratch = 4 * (w.positions * (w.staged_floats + w.scaled_floats + w.product_floats) + spare)


KERNELS = {"Winograd": <size_t>prepare_winograd, "WinogradStage": <size_t>prepare_stage}
POINTS = {2: (0, 1, -1), 4: (0, P, -P, Q, -Q)}
