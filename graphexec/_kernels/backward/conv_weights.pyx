"""The gradient of a convolution's weights: patches.T @ gradient.

That sums along the axis on which neither is contiguous, so GEMM's microkernel would need both copied; this reads the
pixels where they lie. The sum is long, so it is cut into segments.
"""
from ..conv.indirection cimport (
    BROADCAST, IN_PAIRS, LANEWISE, PERMUTED, Reading, Runs, bundle_count, first_channels, first_of_pairs, groups_in,
    list_runs, one_of_pairs, read_channel, run_stride, runs_bytes, runs_in,
)
from ..runtime.kernel cimport Task, Unrolled, Worker, ceil_div, share, task_count
from ..simd.simd cimport (
    LANES, accumulate, any_lane, in_register, is_unequal, load, load_upto, opaque, prefetch, store, store_upto, vf, vi,
    zeros, zip_high, zip_low,
)

cdef enum:
    ROWS = 6 + LANES / 16 * 3  # of a tile's sums: 9, the taps of a 3 by 3 window, if the registers allow
    WIDTH = 2 * LANES  # its columns
    SHORT_RUN = 3  # such as three taps of one channel: too few sums to hide their latency
    PIXEL_BLOCK = 128  # a tile's columns of the gradient then take a third of L1
    MOST_TILES = 256  # of a task, whose sums should stay in L2
    OWN_FLOATS = (PIXEL_BLOCK + MOST_TILES * ROWS) * WIDTH


cdef struct PixelBlock:  # some pixels, for one panel of filters
    const Runs* runs
    Int pixels
    Int first_channel
    Int channels  # of the bundle
    vi firsts  # the lanes at which groups begin, or pairs
    const float* gradient
    Int gradient_stride
    Int columns
    float* out
    Int out_stride
    bint is_first
    bint is_last


cdef struct TileRows:
    Int run
    Int channel
    Int count
    Int step  # in rows of `out`


cdef inline void add_tile(
    const PixelBlock* b, TileRows at, float* kept, Reading reading, int vectors, int rows, int span
) noexcept nogil:
    """Its rows come `span` at a time from successive runs."""
    cdef vf sums[ROWS][2]
    cdef vf columns[2]
    cdef vf x
    cdef bint is_bundle = reading == LANEWISE or reading == PERMUTED
    cdef const float** starts = b.runs.starts + at.run * run_stride(PIXEL_BLOCK)
    cdef const float* gradient = b.gradient
    cdef const float* source = NULL
    cdef float* out = b.out + (at.run * b.runs.length + at.channel) * b.out_stride
    cdef Int pixel, step = at.step * b.out_stride
    cdef Unrolled i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = zeros()
            prefetch(kept + i * WIDTH + j * LANES)
            if b.is_last:
                prefetch(out + (2 * i + j) * step if reading == IN_PAIRS else out + i * step + j * LANES)
    for pixel in range(b.pixels):
        for j in range(vectors):
            columns[j] = in_register(load(gradient + j * LANES))
        for i in range(rows):
            if i % span == 0:
                source = starts[i // span * run_stride(PIXEL_BLOCK) + pixel] + b.first_channel
                source = source if is_bundle else <const float*>opaque(source + at.channel)
            if i == 0:
                prefetch(source + LANES)
            x = read_channel(reading, source, at.channel if is_bundle else i % span, b.firsts, b.channels)
            for j in range(vectors):
                sums[i][j] = accumulate(x, columns[j], sums[i][j])
        gradient += b.gradient_stride
    for i in range(rows):
        for j in range(vectors):
            if not b.is_first:
                sums[i][j] = sums[i][j] + load(kept + i * WIDTH + j * LANES)
        for j in range(vectors):
            if not b.is_last:
                store(kept + i * WIDTH + j * LANES, sums[i][j])
            elif reading == IN_PAIRS:
                store_upto(out + (2 * i + j) * step, one_of_pairs(sums[i][0], sums[i][1], b.firsts, j), b.columns)
            else:
                store_upto(out + i * step + j * LANES, sums[i][j], b.columns - j * LANES)


cdef inline void add_rows(const PixelBlock* b, TileRows at, float* kept, Reading reading, int vectors) noexcept nogil:
    cdef Int count = at.count // 2 if reading == IN_PAIRS else at.count
    cdef Unrolled rows
    for rows in range(1, ROWS + 1):  # to make it a constant
        if rows == count and reading == BROADCAST and rows % SHORT_RUN == 0 and b.runs.length == SHORT_RUN:
            add_tile(b, at, kept, reading, vectors, rows, SHORT_RUN)
        elif rows == count:
            add_tile(b, at, kept, reading, vectors, rows, 1 if reading == LANEWISE or reading == PERMUTED else rows)


cdef inline TileRows rows_of(const WeightGradient* g, Int tile) noexcept nogil:
    """Some of a run's channels, or several short runs. For a bundle of groups, one channel of several runs."""
    cdef Int several = g.runs if g.cuts_runs else g.run_length >> g.in_pairs
    cdef Int first = share(several, tile % g.cuts, g.cuts), count = share(several, tile % g.cuts + 1, g.cuts) - first
    if g.groups.bundled > 1:
        return TileRows(first, tile // g.cuts, count, g.run_length)
    if g.cuts_runs:
        return TileRows(first, 0, count * SHORT_RUN, 1)
    return TileRows(tile // g.cuts, first << g.in_pairs, count << g.in_pairs, 1)


cdef float* add_block(const WeightGradient* g, PixelBlock b, const GradientPart* part, float* kept) noexcept nogil:
    """Until the last block, sums are `kept` apart from other threads'. Returns the next panel's."""
    cdef Int tile
    for tile in range(part.first_tile, part.end_tile):
        if g.groups.bundled > 1 and g.groups.channels == g.groups.filters == 1:
            add_rows(&b, rows_of(g, tile), kept, LANEWISE, 1)
        elif g.groups.bundled > 1:
            add_rows(&b, rows_of(g, tile), kept, PERMUTED, 1)
        elif g.in_pairs:
            add_rows(&b, rows_of(g, tile), kept, IN_PAIRS, 2)
        elif b.columns > LANES:
            add_rows(&b, rows_of(g, tile), kept, BROADCAST, 2)
        else:
            add_rows(&b, rows_of(g, tile), kept, BROADCAST, 1)
        kept += ROWS * WIDTH
    return kept


cdef inline void pack_gradient(PixelBlock* b, float* packed, bint in_pairs) noexcept nogil:
    """Into whole vectors, and rows that do not fight over a few sets of L1."""
    cdef Int pixel
    cdef vf low, high
    for pixel in range(b.pixels):
        prefetch(b.gradient + b.columns)
        low = load_upto(b.gradient, b.columns)
        if in_pairs:
            low, high = zip_low(low, low), zip_high(low, low)
        else:
            prefetch(b.gradient + b.columns + LANES)
            high = load_upto(b.gradient + LANES, max(b.columns - LANES, 0))
        store(packed + pixel * WIDTH, low)
        store(packed + pixel * WIDTH + LANES, high)
        b.gradient += b.gradient_stride
    b.gradient, b.gradient_stride = packed, WIDTH


cdef inline void aim_at_panel(
    PixelBlock* b, const WeightGradient* g, const GradientPart* part, Int panel, Int pixel
) noexcept nogil:
    cdef const Groups* groups = &g.groups
    cdef Int bundle = panel // g.panels, column = panel % g.panels * WIDTH, filters = groups.count * groups.filters
    b.first_channel = bundle * groups.bundled * groups.channels
    b.channels = groups_in(groups, bundle) * groups.channels
    b.columns = min(groups_in(groups, bundle) * groups.filters - column, <Int>WIDTH)
    column += bundle * groups.bundled * groups.filters
    b.gradient, b.gradient_stride = g.gradient + pixel * g.gradient_stride + column, g.gradient_stride
    b.out, b.out_stride = g.out + part.segment * g.runs * g.run_length * filters + column, filters


cdef bint is_finite(const WeightGradient* g, const GradientPart* part) noexcept nogil:
    cdef Int tile, row, panel, column
    cdef const float* sums
    cdef vf x, total = zeros()
    cdef TileRows at
    cdef PixelBlock b
    for panel in range(part.first_panel, part.end_panel):
        aim_at_panel(&b, g, part, panel, 0)
        for tile in range(part.first_tile, part.end_tile):
            at = rows_of(g, tile)
            for row in range(at.count):
                sums = b.out + (at.run * g.run_length + at.channel + row * at.step) * b.out_stride
                for column from 0 <= column < b.columns by LANES:
                    x = load_upto(sums + column, b.columns - column)
                    total = total + (x - x)
    return not any_lane(is_unequal(total, zeros()))


cdef void add_pixels(
    const WeightGradient* g, const GradientPart* part, Int start, Int pixels, bint opens, bint closes, float* scratch
) noexcept nogil:
    """The sums stay in scratch, from the call that `opens` them to the one that `closes` them."""
    cdef Int block, pixel, panel, blocks = max(ceil_div(pixels, PIXEL_BLOCK), 1)
    cdef Runs runs = runs_in(&g.window, &g.groups, PIXEL_BLOCK, <char*>(scratch + OWN_FLOATS))
    cdef float* kept
    cdef PixelBlock b
    b.runs, b.firsts = &runs, first_of_pairs() if g.in_pairs else first_channels(&g.groups)
    for block in range(blocks):
        pixel = start + share(pixels, block, blocks)
        b.pixels, b.is_first = start + share(pixels, block + 1, blocks) - pixel, opens and block == 0
        b.is_last, kept = closes and block == blocks - 1, scratch + PIXEL_BLOCK * WIDTH
        if b.pixels:
            list_runs(&runs, &g.window, g.x, pixel, b.pixels)
        for panel in range(part.first_panel, part.end_panel):
            aim_at_panel(&b, g, part, panel, pixel)
            if g.in_pairs or b.columns % LANES or (b.gradient_stride > WIDTH and part.end_tile - part.first_tile > 3):
                pack_gradient(&b, scratch, g.in_pairs)
            kept = add_block(g, b, part, kept)


cdef GradientPart part_of(const WeightGradient* g, Int index) noexcept nogil:
    cdef Int rows = index % g.row_parts, columns = index // g.row_parts % g.column_parts
    cdef Int panels = bundle_count(&g.groups) * g.panels
    return GradientPart(
        index // (g.row_parts * g.column_parts), share(g.tiles, rows, g.row_parts),
        share(g.tiles, rows + 1, g.row_parts), share(panels, columns, g.column_parts),
        share(panels, columns + 1, g.column_parts),
    )


cdef void weight_gradient_part(const WeightGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef GradientPart part = part_of(g, index)
    cdef Int start = share(g.pixels, part.segment, g.segments), end = share(g.pixels, part.segment + 1, g.segments)
    if not (g.mends and is_finite(g, &part)):
        add_pixels(g, &part, start, end - start, True, True, <float*>worker.scratch)


cdef void prepare_weight_gradient(WeightGradient* g, Launch* launch) noexcept nogil:
    cdef const Groups* groups = &g.groups
    cdef Runs runs = runs_in(&g.window, groups, 0, NULL)
    if groups.channels == 0 or groups.filters == 0:
        return
    g.runs, g.run_length, g.gradient_stride = runs.count, runs.length, groups.count * groups.filters
    g.in_pairs = groups.bundled == 1 and groups.filters <= LANES and g.run_length % 2 == 0
    g.cuts_runs = groups.bundled > 1 or g.run_length == SHORT_RUN
    if groups.bundled > 1:
        g.cuts = ceil_div(g.runs, ROWS)
        g.tiles = g.cuts * g.run_length
    elif g.cuts_runs:
        g.tiles = g.cuts = ceil_div(g.runs, ROWS // SHORT_RUN)
    else:
        g.cuts = ceil_div(g.run_length >> g.in_pairs, ROWS)
        g.tiles = g.cuts * g.runs
    g.panels = ceil_div(groups.bundled * groups.filters, WIDTH)
    cdef Int panels = bundle_count(groups) * g.panels
    cdef Int worthwhile = task_count(launch, g.segments * g.tiles * panels, ROWS * (2 + g.pixels // g.segments))
    cdef Int rows = g.tiles, columns = panels
    g.row_parts = g.column_parts = 1
    launch.tasks = g.segments
    # Each task reads the pixels of its rows and the gradient of its columns, so the squarer the better.
    while rows * columns > MOST_TILES or (launch.tasks < min(worthwhile, 2 * launch.threads) and rows * columns > 1):
        if columns > 1 and (groups.count > 1 or columns * WIDTH > rows * ROWS):
            g.column_parts = min(2 * g.column_parts, panels)
        else:
            g.row_parts = min(2 * g.row_parts, g.tiles)
        rows, columns = ceil_div(g.tiles, g.row_parts), ceil_div(panels, g.column_parts)
        launch.tasks = g.segments * g.row_parts * g.column_parts
    launch.task, launch.flushes = <Task>weight_gradient_part, True
    launch.scratch = 4 * OWN_FLOATS + runs_bytes(&g.window, groups, PIXEL_BLOCK)


KERNELS = {"WeightGradient": <size_t>prepare_weight_gradient}
