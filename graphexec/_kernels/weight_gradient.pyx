"""The gradient of a convolution's weights: patches.T @ gradient.

That sums along the axis on which neither is contiguous, so the GEMM tile would need both copied; this one reads the
pixels where they lie. The sum is long, so it is cut into segments.
"""
from .kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from .runs cimport (
    BROADCAST, LANEWISE, PERMUTED, Groups, Reading, Runs, bundle_count, first_channels, groups_in, list_runs,
    read_channel, run_stride, runs_bytes, runs_in,
)
from .simd cimport (
    LANES, accumulate, any_lane, in_register, is_unequal, load, load_upto, madd, opaque, prefetch, store, store_upto,
    vf, vi, zeros,
)
from .window cimport Window

cdef enum:
    SUMS = 12 + LANES / 16 * 6  # the vectors of a tile: twice the taps of a 3 by 3 window, if the registers allow
    SHORT_RUN = 3  # such as three taps of one channel: too few sums to hide their latency
    WIDTH = 2 * LANES  # its columns
    PIXEL_BLOCK = 128  # a tile's columns of the gradient then take a third of L1
    MOST_TILES = 256  # of a task, whose sums should stay in L2
    OWN_FLOATS = PIXEL_BLOCK * WIDTH + MOST_TILES * SUMS * LANES


cdef struct WeightGradient:
    Window window
    const float* x
    const float* gradient  # (pixels, filters)
    Int pixels
    Groups groups
    Int segments
    float* out  # (segments, taps, channels of a group, filters)
    Int mends  # whether `out` has a result already, which is to be replaced only where it is not finite
    # Derived:
    Int runs  # of a patch
    Int run_length
    Int cuts_runs  # whether it is the runs that are cut into tiles, or the length of each
    Int cuts
    Int tiles
    Int panels  # of a bundle of groups
    Int row_parts
    Int column_parts


cdef struct GradientPart:  # one task's
    Int segment
    Int first_tile
    Int end_tile
    Int first_panel
    Int end_panel


cdef struct PixelBlock:  # some pixels, for one panel of filters
    const Runs* runs
    Int pixels
    Int first_channel
    Int channels  # of the bundle
    vi firsts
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
    cdef vf sums[SUMS][2]
    cdef vf columns[2]
    cdef vf x
    cdef const float** starts = b.runs.starts + at.run * run_stride(PIXEL_BLOCK)
    cdef const float* gradient = b.gradient
    cdef const float* source = NULL
    cdef float* out = b.out + (at.run * b.runs.length + at.channel) * b.out_stride
    cdef Int pixel, step = at.step * b.out_stride
    cdef Unrolled i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = zeros()
            prefetch(out + i * step + j * LANES if b.is_last else kept + (i * vectors + j) * LANES)
    for pixel in range(b.pixels):
        for j in range(vectors):
            columns[j] = in_register(load(gradient + j * LANES))
        for i in range(rows):
            if i % span == 0:
                source = starts[i // span * run_stride(PIXEL_BLOCK) + pixel] + b.first_channel
                source = <const float*>opaque(source + at.channel) if reading == BROADCAST else source
            if i == 0:
                prefetch(source + LANES)
            x = read_channel(reading, source, i % span if reading == BROADCAST else at.channel, b.firsts, b.channels)
            for j in range(vectors):
                if vectors == 1:  # the multiply-add can then do the load
                    sums[i][j] = madd(x, columns[j], sums[i][j])
                else:
                    sums[i][j] = accumulate(x, columns[j], sums[i][j])
        gradient += b.gradient_stride
    for j in range(vectors):
        for i in range(rows):
            if not b.is_first:
                sums[i][j] = sums[i][j] + load(kept + (i * vectors + j) * LANES)
            if b.is_last:
                store_upto(out + i * step + j * LANES, sums[i][j], b.columns - j * LANES)
            else:
                store(kept + (i * vectors + j) * LANES, sums[i][j])


cdef inline void add_rows(const PixelBlock* b, TileRows at, float* kept, Reading reading, int vectors) noexcept nogil:
    cdef Unrolled rows
    for rows in range(1, 1 + (SUMS if reading == BROADCAST and vectors == 1 else SUMS // 2)):  # to make it a constant
        if rows == at.count and reading == BROADCAST and rows % SHORT_RUN == 0 and b.runs.length == SHORT_RUN:
            add_tile(b, at, kept, reading, vectors, rows, SHORT_RUN)
        elif rows == at.count:
            add_tile(b, at, kept, reading, vectors, rows, rows if reading == BROADCAST else 1)


cdef inline TileRows rows_of(const WeightGradient* g, Int tile) noexcept nogil:
    """Some of a run's channels, or several short runs. For a bundle of groups, one channel of several runs."""
    cdef Int several = g.runs if g.cuts_runs else g.run_length
    cdef Int first = share(several, tile % g.cuts, g.cuts), count = share(several, tile % g.cuts + 1, g.cuts) - first
    if g.groups.bundled > 1:
        return TileRows(first, tile // g.cuts, count, g.run_length)
    return TileRows(first, 0, count * SHORT_RUN, 1) if g.cuts_runs else TileRows(tile // g.cuts, first, count, 1)


cdef float* add_block(const WeightGradient* g, PixelBlock b, const GradientPart* part, float* kept) noexcept nogil:
    """Until the last block, sums are `kept` apart from other threads'. Returns the next panel's."""
    cdef Int tile
    for tile in range(part.first_tile, part.end_tile):
        if g.groups.bundled > 1 and g.groups.channels == g.groups.filters == 1:
            add_rows(&b, rows_of(g, tile), kept, LANEWISE, 1)
        elif g.groups.bundled > 1:
            add_rows(&b, rows_of(g, tile), kept, PERMUTED, 1)
        elif b.columns > LANES:
            add_rows(&b, rows_of(g, tile), kept, BROADCAST, 2)
        else:
            add_rows(&b, rows_of(g, tile), kept, BROADCAST, 1)
        kept += SUMS * LANES
    return kept


cdef inline void pack_gradient(PixelBlock* b, float* packed) noexcept nogil:
    """Into whole vectors, and rows that do not fight over a few sets of L1."""
    cdef Int pixel, column
    for pixel in range(b.pixels):
        for column from 0 <= column < b.columns by LANES:
            prefetch(b.gradient + column + WIDTH)
            store(packed + pixel * WIDTH + column, load_upto(b.gradient + column, b.columns - column))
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
    b.gradient, b.gradient_stride = g.gradient + pixel * filters + column, filters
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


cdef void sum_part(const WeightGradient* g, const GradientPart* part, float* scratch) noexcept nogil:
    cdef Int start = share(g.pixels, part.segment, g.segments)
    cdef Int pixels = share(g.pixels, part.segment + 1, g.segments) - start
    cdef Int block, pixel, panel, blocks = max(ceil_div(pixels, PIXEL_BLOCK), 1)
    cdef Runs runs = runs_in(&g.window, &g.groups, PIXEL_BLOCK, <char*>(scratch + OWN_FLOATS))
    cdef float* kept
    cdef PixelBlock b
    b.runs, b.firsts = &runs, first_channels(&g.groups)
    for block in range(blocks):
        pixel = start + share(pixels, block, blocks)
        b.pixels, b.is_first = start + share(pixels, block + 1, blocks) - pixel, block == 0
        b.is_last, kept = block == blocks - 1, scratch + PIXEL_BLOCK * WIDTH
        if b.pixels:
            list_runs(&runs, &g.window, g.x, pixel, b.pixels)
        for panel in range(part.first_panel, part.end_panel):
            aim_at_panel(&b, g, part, panel, pixel)
            if b.columns % LANES or (b.gradient_stride > WIDTH and part.end_tile - part.first_tile > 3):
                pack_gradient(&b, scratch)
            kept = add_block(g, b, part, kept)


cdef void weight_gradient_part(const WeightGradient* g, Int index, Worker* worker) noexcept nogil:
    cdef Int rows = index % g.row_parts, columns = index // g.row_parts % g.column_parts
    cdef Int panels = bundle_count(&g.groups) * g.panels
    cdef GradientPart part = GradientPart(
        index // (g.row_parts * g.column_parts), share(g.tiles, rows, g.row_parts),
        share(g.tiles, rows + 1, g.row_parts), share(panels, columns, g.column_parts),
        share(panels, columns + 1, g.column_parts),
    )
    if not (g.mends and is_finite(g, &part)):
        sum_part(g, &part, <float*>worker.scratch)


cdef void prepare_weight_gradient(WeightGradient* g, Launch* launch) noexcept nogil:
    cdef const Groups* groups = &g.groups
    cdef Runs runs = runs_in(&g.window, groups, 0, NULL)
    if groups.channels == 0 or groups.filters == 0:
        return
    g.runs, g.run_length = runs.count, runs.length
    cdef Int height = SUMS if groups.bundled == 1 and groups.filters <= LANES else SUMS // 2
    g.cuts_runs = groups.bundled > 1 or g.run_length == SHORT_RUN
    if groups.bundled > 1:
        g.cuts = ceil_div(g.runs, height)
        g.tiles = g.cuts * g.run_length
    elif g.cuts_runs:
        g.tiles = g.cuts = ceil_div(g.runs, height // SHORT_RUN)
    else:
        g.cuts = ceil_div(g.run_length, height)
        g.tiles = g.cuts * g.runs
    g.panels = ceil_div(groups.bundled * groups.filters, WIDTH)
    cdef Int panels = bundle_count(groups) * g.panels
    cdef Int worthwhile = task_count(launch, g.segments * g.tiles * panels, SUMS // 2 * (2 + g.pixels // g.segments))
    cdef Int rows = g.tiles, columns = panels
    g.row_parts = g.column_parts = 1
    launch.tasks = g.segments
    # Each task reads the pixels of its rows and the gradient of its columns, so the squarer the better.
    while rows * columns > MOST_TILES or (launch.tasks < min(worthwhile, 2 * launch.threads) and rows * columns > 1):
        if columns > 1 and (groups.count > 1 or columns * WIDTH > rows * height):
            g.column_parts = min(2 * g.column_parts, panels)
        else:
            g.row_parts = min(2 * g.row_parts, g.tiles)
        rows, columns = ceil_div(g.tiles, g.row_parts), ceil_div(panels, g.column_parts)
        launch.tasks = g.segments * g.row_parts * g.column_parts
    launch.task, launch.flushes = <Task>weight_gradient_part, True
    launch.scratch = 4 * OWN_FLOATS + runs_bytes(&g.window, groups, PIXEL_BLOCK)


KERNELS = {"WeightGradient": <size_t>prepare_weight_gradient}
