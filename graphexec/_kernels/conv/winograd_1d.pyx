"""Toom-Cook (1-D Winograd) along the last axis: evaluate each tile at some points, one GEMM for each, interpolate.

A tile has `size` outputs, a dilation apart, and tiles are numbered so that neighbours in time differ by the dilation.
A long filter is cut into pieces that start `size` taps apart. Each piece then meets the values of a later tile, so
the pieces lie side by side in a row of A and nothing is evaluated twice. A window of several lines has one piece, and
it is the lines that lie side by side. Outputs that this would not compute well enough are screened out (screen.pyx).
"""
from libc.stdint cimport uint8_t
from libc.string cimport memset

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain_in_place
from ..gemm.macrokernel cimport Product, multiply, product_floats, scales_rows, tile_height
from ..gemm.microkernel cimport PANEL
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport Panels, lay_out_weights, words_in
from ..gemm.window cimport Span, Window, inside
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.claim cimport claim_floats
from ..simd.simd cimport LANES, fill_floats, load_upto, madd, prefetch, splat, store_upto, vf, zeros
from .screen cimport (
    TRANSFORMED, Backlog, Screened, Tiling, add_to_backlog, clear_backlog, open_backlog, screen, screening_floats,
)

cdef enum:
    MOST_POINTS = 10
    MOST_COLUMNS = 256  # of a task, whose products for all points should stay in L2
    USUAL_TILES = 32  # of a task; its pixels are read once for each pair, so they should stay near L1


cdef struct Winograd1d:
    Int points  # 6, 8 or 10, in pairs that share their sums: 0 and infinity, then each x and -x
    Int size
    Int pieces
    const float* evaluation  # (pairs, points)
    const float* interpolation  # (size, pairs after the first)
    Screened conv
    Panels b  # (pieces or lines * channels, columns) for each point
    # Derived:
    Int scaled
    Int lines  # of the window
    Int across  # tiles of a line
    Int tiles  # of an image
    Int chunk_tiles
    Int chunks
    Int parts  # of the panels
    Int stride  # of A's rows
    Int product_stride
    Int values_floats  # for one point
    Int values_at  # offsets in scratch, which begins with a pixel of zeros
    Int scaled_at
    Int products_at
    Int pixels_at
    Int spare_at
    Int verdicts_at


cdef struct Tiles:  # one task's
    Int image
    Int first
    Int count
    Int first_panel
    Int end_panel
    Int first_row  # of their outputs
    Int end_row
    uint8_t* verdicts  # on those


cdef inline Int start_of(const Winograd1d* t, Int tile) noexcept nogil:
    """The first output of a tile that is counted from the start of its line."""
    return tile + (tile - tile % t.conv.window.x.dilation) * (t.size - 1)


cdef inline Int row_of(const Winograd1d* t, Int image, Int tile) noexcept nogil:
    cdef Int line = (image * t.tiles + tile) // t.across
    return line * t.conv.window.x.positions + min(start_of(t, tile % t.across), t.conv.window.x.positions)


cdef inline Int evaluated_tiles(const Winograd1d* t, Int count) noexcept nogil:
    return count + (t.pieces - 1) * t.conv.window.x.dilation


cdef void list_pixels(
    const Winograd1d* t, const Tiles* tiles, const float* padding, const float** pixels
) noexcept nogil:
    cdef Window w = t.conv.window
    cdef const float* source
    cdef Int tile, line, tap_z, tap_y, i, x, length
    cdef Span z, y
    for tile in range(tiles.first, tiles.first + evaluated_tiles(t, tiles.count)):
        line = 0 if t.pieces > 1 else tile // t.across
        z, y = inside(&w.z, line // w.y.positions), inside(&w.y, line % w.y.positions)
        for tap_z in range(w.z.taps):
            for tap_y in range(w.y.taps):
                source = t.conv.images + tiles.image * w.image_step + (z.origin + tap_z * w.z.dilation) * w.z.step
                source += (y.origin + tap_y * w.y.dilation) * w.y.step
                length = w.x.length if z.first <= tap_z < z.end and y.first <= tap_y < y.end else 0
                x = start_of(t, tile - line * t.across) - w.x.before
                for i in range(t.points):
                    pixels[i] = source + x * w.x.step if 0 <= x < length else padding
                    x += w.x.dilation
                pixels += t.points


cdef inline vf every_other(
    const vf* weights, const float** pixels, int first, int end, Int at, Int count
) noexcept nogil:
    cdef vf total = weights[first] * load_upto(pixels[first] + at, count)
    cdef int i
    for i in range(first + 2, end, 2):
        total = madd(weights[i], load_upto(pixels[i] + at, count), total)
    return total


cdef inline void evaluate(
    const Winograd1d* t, int points, Int pair, const float** pixels, Int count, float* values
) noexcept nogil:
    """The rows of A for both points of a pair. Pieces that belong to no row of this task land in the margins."""
    cdef Int _, channel, piece, left, channels = t.conv.window.channels, pieces = t.pieces, stride = t.stride
    cdef Int piece_step = channels - t.conv.window.x.dilation * stride, second = t.values_floats
    cdef Int next_task = count * t.size * t.conv.window.x.step
    cdef Int line = 0, lines = t.lines
    cdef vf weights[MOST_POINTS]
    cdef vf even, odd
    cdef int i
    for i in range(points):
        weights[i] = splat(t.evaluation[pair * points + i])
    for _ in range(evaluated_tiles(t, count) * lines):
        for channel from 0 <= channel < channels by LANES:
            left = channels - channel
            prefetch(pixels[pair] + next_task + channel)
            even = every_other(weights, pixels, 0, points, channel, left)
            odd = every_other(weights, pixels, 1, points, channel, left)
            if pair:
                even, odd = even + odd, even - odd
            for piece in range(pieces):
                store_upto(values + piece * piece_step + channel, even, left)
                store_upto(values + piece * piece_step + channel + second, odd, left)
        pixels, values, line = pixels + points, values + channels, line + 1
        if line == lines:
            values, line = values + stride - lines * channels, 0


cdef inline Tiling tiling_of(const Winograd1d* t) noexcept nogil:
    return Tiling(1, t.size, (t.pieces - 1) * t.size + t.points)


cdef Int screen_tiles(const Winograd1d* t, const Tiles* tiles, float* spare) noexcept nogil:
    """Computes the outputs that must be direct, and returns how many there are."""
    cdef Int pixels, row = tiles.first_row, length = t.conv.window.x.positions, direct = 0
    cdef Backlog backlog
    while row < tiles.end_row:
        pixels = min(length - row % length, tiles.end_row - row)
        direct += screen(&t.conv, tiling_of(t), row, pixels, tiles.verdicts + row - tiles.first_row, 0, spare)
        row += pixels
    if direct:
        open_backlog(&backlog, &t.conv, tiles.first_panel, tiles.end_panel, spare)
        add_to_backlog(&backlog, tiles.first_row, tiles.verdicts, tiles.end_row - tiles.first_row)
        clear_backlog(&backlog)
    return direct


cdef inline void interpolate(const Winograd1d* t, int points, const Tiles* tiles, const float* products) noexcept nogil:
    cdef PostOps post = t.conv.post
    cdef Int first = tiles.first_panel * PANEL, end = min(tiles.end_panel * PANEL, t.b.columns)
    cdef Int tile, column, start, outputs, output, row
    cdef Int dilation = t.conv.window.x.dilation, length = t.conv.window.x.positions
    cdef Int first_row, point_stride = t.chunk_tiles * t.product_stride, last = t.size - 1
    cdef const float* weights
    cdef vf values[MOST_POINTS]
    cdef vf total
    cdef int i
    for tile in range(tiles.count):
        start, first_row = start_of(t, (tiles.first + tile) % t.across), row_of(t, tiles.image, tiles.first + tile)
        outputs = t.size if start + t.size * dilation <= length else ceil_div(max(length - start, 0), dilation)
        for column from first <= column < end by LANES:
            for i in range(points):
                values[i] = load_upto(products + i * point_stride + column - first, end - column)
            for i in range(2, points, 2):
                values[i], values[i + 1] = values[i] + values[i + 1], values[i] - values[i + 1]
            for output in range(outputs):
                row = first_row + output * dilation
                if tiles.verdicts[row - tiles.first_row] != TRANSFORMED:
                    continue
                weights = t.interpolation + output * (points // 2 - 1)
                total = values[0] if output == 0 else values[1] if output == last else zeros()
                if output & 1:
                    for i in range(1, points // 2):
                        total = madd(splat(weights[i - 1]), values[2 * i + 1], total)
                else:
                    for i in range(1, points // 2):
                        total = madd(splat(weights[i - 1]), values[2 * i], total)
                total = apply_epilogue(&post, total, row, column, end - column)
                store_upto(post.out + row * post.out_stride + column, total, end - column)
        products += t.product_stride


cdef void multiply_point(const Winograd1d* t, const Tiles* tiles, Int point, float* scratch) noexcept nogil:
    cdef const float* values = scratch + t.values_at + point % 2 * t.values_floats
    cdef Rows rows = plain_rows(&t.b, values, tiles.count, t.stride)
    cdef Int panel
    cdef Product p
    if t.scaled:
        rows = scaled_rows(&t.b, scratch + t.scaled_at, t.chunk_tiles)
        rows.count = tiles.count
        scale_rows(&rows, &t.b, 0, tiles.count, values, t.stride)
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.cold, p.out_stride, p.spare = &rows, &t.b, True, t.product_stride, scratch + t.spare_at
    cdef Int row, first = tiles.first_panel * PANEL, outputs = tiles.end_row - tiles.first_row
    for row in range(share(outputs, point, t.points), share(outputs, point + 1, t.points)):
        claim_floats(
            t.conv.post.out + (tiles.first_row + row) * t.conv.post.out_stride + first,
            min(tiles.end_panel * PANEL, t.b.columns) - first,
        )
    p.out = scratch + t.products_at + point * t.chunk_tiles * t.product_stride
    for panel in range(tiles.first_panel, tiles.end_panel):
        p.panel = t.b.data + (point * t.b.panels + panel) * t.b.panel_bytes
        p.columns = min(t.b.columns - panel * PANEL, <Int>PANEL)
        multiply(&p)
        p.out += PANEL


cdef inline void convolve_tiles(const Winograd1d* t, int points, const Tiles* tiles, float* scratch) noexcept nogil:
    cdef const float** pixels = <const float**>(scratch + t.pixels_at)
    cdef Int pair
    fill_floats(scratch, zeros(), t.conv.window.channels)
    list_pixels(t, tiles, scratch, pixels)
    for pair in range(points // 2):
        evaluate(t, points, pair, pixels, tiles.count, scratch + t.values_at)
        multiply_point(t, tiles, 2 * pair, scratch)
        multiply_point(t, tiles, 2 * pair + 1, scratch)
    interpolate(t, points, tiles, scratch + t.products_at)


cdef void winograd_1d_part(const Winograd1d* t, Int index, Worker* worker) noexcept nogil:
    # Parts are outermost, so that a thread's tasks share their weights.
    cdef Int part = index // (t.conv.batch * t.chunks), first = index % t.chunks * t.chunk_tiles
    cdef Int image = index // t.chunks % t.conv.batch, count = min(t.tiles - first, t.chunk_tiles)
    cdef float* scratch = <float*>worker.scratch
    cdef Tiles tiles = Tiles(
        image, first, count, share(t.b.panels, part, t.parts), share(t.b.panels, part + 1, t.parts),
        row_of(t, image, first), row_of(t, image, first + count), <uint8_t*>(scratch + t.verdicts_at),
    )
    cdef Int rows = tiles.end_row - tiles.first_row, column = tiles.first_panel * PANEL
    if screen_tiles(t, &tiles, scratch + t.spare_at) < rows:
        if t.points == 6:
            convolve_tiles(t, 6, &tiles, scratch)
        elif t.points == 8:
            convolve_tiles(t, 8, &tiles, scratch)
        else:
            convolve_tiles(t, 10, &tiles, scratch)
    run_chain_in_place(&t.conv.post, tiles.first_row, rows, column, min(tiles.end_panel * PANEL, t.b.columns) - column)


cdef void lay_out_scratch(Winograd1d* t, Launch* launch) noexcept nogil:
    cdef Int margin = evaluated_tiles(t, 0)
    t.stride = round_up(t.b.depth, LANES) | LANES
    t.product_stride = ceil_div(t.b.panels, t.parts) * PANEL | LANES
    t.values_at = round_up(t.conv.window.channels, LANES) + margin * t.stride
    t.values_floats = (t.chunk_tiles + margin) * t.stride
    t.scaled_at = t.values_at + 2 * t.values_floats
    t.products_at = t.scaled_at + (scaled_floats(&t.b, t.chunk_tiles) if t.scaled else 0)
    t.pixels_at = t.products_at + t.points * t.chunk_tiles * t.product_stride
    t.spare_at = t.pixels_at + round_up(2 * t.points * t.lines * (t.chunk_tiles + margin), LANES)
    cdef Int outputs = t.chunk_tiles * t.size
    cdef Int spare = max(product_floats(&t.b, t.chunk_tiles), screening_floats(&t.conv, tiling_of(t), outputs))
    t.verdicts_at = t.spare_at + spare
    launch.scratch = 4 * t.verdicts_at + outputs


cdef void prepare_winograd_1d(Winograd1d* t, Launch* launch) noexcept nogil:
    lay_out_weights(&t.b)
    lay_out_weights(&t.conv.direct)
    cdef Int dilation = t.conv.window.x.dilation
    t.across = ceil_div(t.conv.window.x.positions, t.size * dilation) * dilation
    t.lines = t.conv.window.z.taps * t.conv.window.y.taps
    t.tiles = t.conv.window.z.positions * t.conv.window.y.positions * t.across
    t.scaled = scales_rows(&t.b, t.tiles)
    cdef Int cycles = t.points * words_in(&t.b, t.b.depth)
    cdef Int team = min(task_count(launch, t.conv.batch * t.tiles * t.b.panels, cycles), launch.threads)
    if team == 0:
        return
    # A chunk holds whole tiles of the GEMM, and a run of outputs with no gaps.
    cdef Int multiple = dilation
    while multiple % tile_height(t.scaled):
        multiple += dilation
    cdef Int usual = USUAL_TILES if t.b.depth * t.b.columns * t.points * 4 <= l2_bytes // 2 else 2 * USUAL_TILES
    t.chunk_tiles = round_up(ceil_div(t.tiles, ceil_div(t.tiles, usual)), multiple)
    t.chunks = ceil_div(t.tiles, t.chunk_tiles)
    t.parts = ceil_div(t.b.columns, MOST_COLUMNS)
    if t.conv.batch * t.chunks < 4 * team:
        while t.conv.batch * t.chunks * t.parts % team and t.parts < t.b.panels:
            t.parts += 1
    lay_out_scratch(t, launch)
    launch.task, launch.tasks, launch.flushes = <Task>winograd_1d_part, t.conv.batch * t.chunks * t.parts, True


KERNELS = {"Winograd1d": <size_t>prepare_winograd_1d}
