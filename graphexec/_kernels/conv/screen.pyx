"""Finds the outputs of a convolution that Winograd's algorithm must not compute, and computes them directly.

The transforms spread their rounding errors over a tile, and round each of its outputs in another way. So an output
is direct if its window is small beside its tile, which covers zeros, fill values, Inf and NaN; or if its window
repeats along an axis, where it must equal its neighbours. A run of equal windows is multiplied only once.
"""
from libc.math cimport INFINITY
from libc.string cimport memset

from ..elementwise.chain cimport apply_epilogue
from ..gemm.im2col cimport OVERRUN, im2col
from ..gemm.macrokernel cimport Product, multiply, product_floats
from ..gemm.microkernel cimport PANEL
from ..gemm.pack_a cimport Rows, plain_rows
from ..gemm.spread cimport RowNorms, row_norms
from ..gemm.window cimport Span, inside
from ..runtime.kernel cimport round_up
from ..simd.simd cimport (
    LANES, any_lane, choose, fill_floats, first_lanes, is_equal, is_less, is_unequal, lane_bits, load, load_upto,
    lowest_bit, splat, square_root, store, store_upto, vf, zeros,
)
from ..simd.vmath cimport abs

# A window's L1 norm over its tile's L2 norm. Where a tile is even, that takes a dozen terms or more.
cdef float least_tile_spread = 1.75
LEAST_TILE_SPREAD = least_tile_spread


cdef struct Columns:  # an entry for each pixel along a strip of tiles, `stride` in all
    Int count
    Int stride
    float* line  # the L1 norms of the pixels of one line,
    float* above  # those of the line before it,
    float* changes  # and 1 where a pixel differs from the one before it
    float* energy  # summed down a tile
    # These are summed down the windows of each line of outputs:
    float* magnitude
    float* changes_across
    float* changes_down


cdef inline Int column_count(const Screened* c, Tiling tiling, Int pixels) noexcept nogil:
    cdef Int dilation = c.window.x.dilation
    return round_up(pixels, tiling.width * dilation) + (tiling.reach - tiling.width) * dilation


cdef inline Int column_floats(Int count) noexcept nogil:
    return round_up(count, LANES) + LANES


cdef inline Int patch_stride(const Screened* c) noexcept nogil:
    return round_up(c.direct.depth + OVERRUN // 4, LANES) | LANES


cdef Int screening_floats(const Screened* c, Tiling tiling, Int pixels) noexcept nogil:
    """The scratch for `screen` on so many pixels, or for a backlog."""
    cdef Int columns = (4 + 3 * tiling.height) * column_floats(column_count(c, tiling, pixels))
    return max(columns, product_floats(&c.direct, BACKLOG) + BACKLOG * patch_stride(c))


cdef inline bint are_equal(const float* a, const float* b, Int count) noexcept nogil:
    cdef Int at
    for at from 0 <= at < count by LANES:
        if any_lane(is_unequal(load_upto(a + at, count - at), load_upto(b + at, count - at))):
            return False
    return True


cdef void measure_line(const Screened* c, const Columns* columns, const float* pixels, Int left) noexcept nogil:
    """`pixels` is where column 0 would lie, which is pixel `left` of its line."""
    cdef Int step = c.window.x.step, channels = c.window.channels, gap = c.window.x.dilation
    cdef Int first = max(-left, 0), end = min(c.window.x.length - left, columns.count), at, x, count, alike
    cdef RowNorms norms
    for at from first <= at < end by LANES:
        count = min(end - at, <Int>LANES)
        if c.least_sizes and c.most_sizes:
            norms = row_norms(pixels + at * step, step, count, channels, c.least_sizes, c.most_sizes)
        else:
            norms = row_norms(pixels + at * step, step, count, channels, NULL, NULL)
        store(columns.line + at, norms.magnitude)
        store(columns.energy + at, load(columns.energy + at) + norms.energy)
    fill_floats(columns.changes, splat(1), columns.stride)
    for at from first + gap <= at < end by LANES:
        alike = lane_bits(is_equal(load(columns.line + at), load(columns.line + at - gap)))
        alike &= lane_bits(first_lanes(min(end - at, <Int>LANES)))
        while alike:
            x = at + lowest_bit(alike)
            columns.changes[x] = not are_equal(pixels + x * step, pixels + (x - gap) * step, channels)
            alike &= alike - 1


cdef inline void add_line(const Columns* columns, Int output, bint is_padding, bint is_first) noexcept nogil:
    """To the sums for one line of outputs."""
    cdef Int at, to
    cdef vf line
    for at from 0 <= at < columns.count by LANES:
        to = output * columns.stride + at
        line = load(columns.line + at)
        store(columns.magnitude + to, load(columns.magnitude + to) + line)
        if not is_padding:
            store(columns.changes_across + to, load(columns.changes_across + to) + load(columns.changes + at))
        if not is_first:
            store(columns.changes_down + to, load(columns.changes_down + to) + abs(line - load(columns.above + at)))


cdef void sum_columns(const Screened* c, Columns* columns, Int height, Int row) noexcept nogil:
    cdef const Window* w = &c.window
    cdef Int line = row // w.x.positions, left = row % w.x.positions - w.x.before, tap_z, tap_y, pixel_y, output
    cdef Span y = inside(&w.y, line % w.y.positions), z = inside(&w.z, line // w.y.positions % w.z.positions)
    cdef const float* image = c.images + line // (w.y.positions * w.z.positions) * w.image_step + left * w.x.step
    cdef const float* plane
    cdef bint is_padding
    for tap_z in range(z.first, z.end):
        plane = image + (z.origin + tap_z * w.z.dilation) * w.z.step
        for tap_y in range(w.y.taps + height - 1):
            columns.line, columns.above = columns.above, columns.line
            fill_floats(columns.line, zeros(), columns.stride)
            pixel_y = y.origin + tap_y * w.y.dilation
            is_padding = not 0 <= pixel_y < w.y.length
            if not is_padding:
                measure_line(c, columns, plane + pixel_y * w.y.step, left)
            for output in range(max(tap_y - w.y.taps + 1, 0), min(tap_y + 1, height)):
                add_line(columns, output, is_padding, tap_y == output)


cdef float* set_limits(const Screened* c, const Columns* columns, Tiling tiling, Int pixels) noexcept nogil:
    """For each column of outputs, the L1 norm that its windows must exceed. A tile's squares must be in range."""
    cdef Int dilation = c.window.x.dilation, start = 0, tile, i, at
    cdef float* limits = columns.line
    cdef float total, spread = least_tile_spread
    cdef vf energy, limit
    for i in range(c.spread_count):
        spread = max(spread, c.spreads[i])
    spread *= <float>c.rounding
    while start < pixels:
        for tile in range(start, start + dilation):
            total = 0
            for i in range(tiling.reach):
                total += columns.energy[tile + i * dilation]
            for i in range(tiling.width):
                limits[tile + i * dilation] = total
        start += tiling.width * dilation
    for at from 0 <= at < pixels by LANES:
        energy = load(limits + at)
        limit = choose(is_less(energy, splat(1e30)), square_root(energy) * splat(spread), splat(INFINITY))
        store(limits + at, choose(is_less(splat(1e-30), energy), limit, splat(INFINITY)))
    return limits


cdef inline vf window_sums(const Window* w, const float* columns, Int first_tap) noexcept nogil:
    cdef vf total = zeros()
    cdef Int tap
    for tap in range(first_tap, w.x.taps):
        total = total + load(columns + tap * w.x.dilation)
    return total


cdef Int screen(
    const Screened* c, Tiling tiling, Int row, Int pixels, uint8_t* verdicts, Int stride, float* scratch
) noexcept nogil:
    """Judge the tiles that hold `pixels` outputs from `row`, which starts one. Returns how many are not TRANSFORMED."""
    cdef const Window* w = &c.window
    cdef Int count = column_count(c, tiling, pixels), floats = column_floats(count), output, at, x, kept, untrusted = 0
    cdef Int lines = min(tiling.height, w.y.positions - row // w.x.positions % w.y.positions), lanes, lane
    cdef float* sums = scratch + 4 * floats
    cdef Columns columns = Columns(
        count, floats, scratch, scratch + floats, scratch + 2 * floats, scratch + 3 * floats,
        sums, sums + tiling.height * floats, sums + 2 * tiling.height * floats,
    )
    cdef bint may_repeat = w.x.dilation == 1
    cdef vf changes
    fill_floats(scratch, zeros(), (4 + 3 * tiling.height) * floats)
    sum_columns(c, &columns, tiling.height, row)
    cdef const float* limits = set_limits(c, &columns, tiling, pixels)
    for output in range(lines):
        memset(verdicts, TRANSFORMED, pixels)
        for x from 0 <= x < pixels by LANES:
            at = output * floats + x
            changes = window_sums(w, columns.changes_across + at, 1)
            kept = lane_bits(is_less(load(limits + x), window_sums(w, columns.magnitude + at, 0)))
            kept &= lane_bits(is_less(zeros(), changes))
            if tiling.height > 1:  # a tile of one line treats all lines alike
                kept &= lane_bits(is_less(zeros(), window_sums(w, columns.changes_down + at, 0)))
            lanes = lane_bits(first_lanes(min(pixels - x, <Int>LANES))) & ~kept
            if not lanes:
                continue
            kept = lane_bits(is_less(zeros(), changes + load(columns.changes_across + at)))
            while lanes:
                lane = lowest_bit(lanes)
                verdicts[x + lane] = REPEATED if may_repeat and x + lane and not kept >> lane & 1 else DIRECT
                untrusted += 1
                lanes &= lanes - 1
        verdicts += stride
    return untrusted


cdef void open_backlog(
    Backlog* backlog, const Screened* c, Int first_panel, Int end_panel, float* scratch
) noexcept nogil:
    backlog.convolution = c
    backlog.first_panel = first_panel
    backlog.end_panel = end_panel
    backlog.scratch = scratch
    backlog.count = 0


cdef void add_to_backlog(Backlog* backlog, Int row, const uint8_t* verdicts, Int pixels) noexcept nogil:
    cdef Int x
    for x in range(pixels):
        if verdicts[x] == REPEATED:
            backlog.repeats[backlog.count - 1] += 1
        elif verdicts[x] == DIRECT:
            if backlog.count == BACKLOG:
                clear_backlog(backlog)
            backlog.rows[backlog.count] = row + x
            backlog.repeats[backlog.count] = 1
            backlog.count += 1


cdef void gather_backlog(const Backlog* backlog, float* patches) noexcept nogil:
    cdef const Screened* c = backlog.convolution
    cdef Int end, first = 0, stride = patch_stride(c)
    for end in range(1, backlog.count + 1):
        if end == backlog.count or backlog.rows[end] != backlog.rows[end - 1] + 1:
            im2col(&c.window, c.images, backlog.rows[first], end - first, patches + first * stride, stride)
            first = end


cdef void store_backlog(const Backlog* backlog, const float* sums, Int first, Int end) noexcept nogil:
    """Columns `first` to `end`, through the epilogue."""
    cdef PostOps post = backlog.convolution.post
    cdef Int i, row, column
    cdef vf x
    for i in range(backlog.count):
        for row in range(backlog.rows[i], backlog.rows[i] + backlog.repeats[i]):
            for column from first <= column < end by LANES:
                x = apply_epilogue(&post, load(sums + i * PANEL + column - first), row, column, end - column)
                store_upto(post.out + row * post.out_stride + column, x, end - column)


cdef void clear_backlog(Backlog* backlog) noexcept nogil:
    """Compute and store its outputs. The chain is left to the caller."""
    cdef Panels weights = backlog.convolution.direct
    cdef float* patches = backlog.scratch + product_floats(&weights, BACKLOG)
    cdef Rows rows = plain_rows(&weights, patches, backlog.count, patch_stride(backlog.convolution))
    cdef Int panel
    cdef Product p
    weights.in_order = True
    gather_backlog(backlog, patches)
    memset(&p, 0, sizeof(p))
    p.a = &rows
    p.b = &weights
    p.cold = True
    p.out_stride = PANEL
    p.out = p.spare = backlog.scratch
    for panel in range(backlog.first_panel, backlog.end_panel if backlog.count else 0):
        p.panel = weights.data + panel * weights.panel_bytes
        p.columns = min(weights.columns - panel * PANEL, <Int>PANEL)
        multiply(&p)
        store_backlog(backlog, p.out, panel * PANEL, panel * PANEL + p.columns)
    backlog.count = 0
