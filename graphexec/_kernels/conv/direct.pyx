"""Convolution that reads pixels where they lie. With few filters, gathering patches would not repay itself."""
from ..elementwise.chain cimport PostOps, apply_epilogue_to_rows, run_chain
from ..gemm.microkernel cimport PANEL, VECTORS
from ..gemm.microkernel cimport PLAIN_ROWS as ROWS
from ..gemm.pack_b cimport lay_out_weights
from ..gemm.partition cimport Piece, piece_of, split_product
from ..runtime.kernel cimport Task, Unrolled, Worker, round_up
from ..simd.claim cimport claim
from ..simd.simd cimport (
    LANES, accumulate, in_register, load, opaque, prefetch, store_upto, vf, vi, zeros,
)
from .blocked_layout cimport vector_at, zero_padding
from .indirection cimport (
    BROADCAST, IN_PAIRS, PERMUTED, Reading, Runs, bundle_count, first_channels, first_of_pairs, groups_in, list_runs,
    one_of_pairs, read_channel, runs_bytes, runs_in,
)

cdef enum:
    CHUNK_ROWS = 128
    SHALLOW_CHUNK_ROWS = 512  # for patches so short that fewer would not repay a task
    GROUPED_CHUNK_ROWS = 48  # a group's channels lie far apart, and so fall into few of the caches' sets


cdef struct Strip:  # one panel of filters on the pixels of one task
    const Runs* runs
    const PostOps* post
    vi firsts  # the lanes at which groups begin, or pairs
    Int first_channel
    Int channels  # of the bundle
    const float* weights
    Int depth
    Int row
    Int rows
    Int column
    Int columns
    float* out  # at its corner
    Int out_stride
    Int offsets[VECTORS]  # of each vector in a row of `out`


cdef inline void finish(const Strip* s, vf* sums, Int first, int vector, Int count) noexcept nogil:
    """One vector of a tile's columns."""
    cdef Int rows = s.rows - first, stride = s.out_stride
    cdef float* out = s.out + first * stride + s.offsets[vector]
    cdef Unrolled i
    apply_epilogue_to_rows(s.post, sums, ROWS, s.row + first, rows, s.column + vector * LANES, count)
    for i in range(ROWS):
        if i < rows:
            store_upto(out + i * stride, sums[i], count)


cdef inline bint is_padding(const Runs* runs, const float** starts) noexcept nogil:
    cdef Int i
    for i in range(ROWS):
        if starts[i] != runs.padding:
            return False
    return True


cdef inline void convolve_tile(
    const Strip* s, Int first, Reading reading, int vectors
) noexcept nogil:
    cdef vf sums[ROWS][VECTORS]
    cdef vf results[ROWS]
    cdef vf filters[VECTORS]
    cdef vf x, low, high
    cdef const float* pixels[ROWS]
    cdef const float** starts = s.runs.starts + first
    cdef const float* weights = s.weights
    cdef Int k, left = s.depth, length = s.runs.length // 2 if reading == IN_PAIRS else s.runs.length
    cdef Unrolled i, j
    for i in range(ROWS):
        for j in range(vectors):
            sums[i][j] = zeros()
            claim(s.out + (first + i) * s.out_stride + s.offsets[j])
    while left > 0:
        length = min(length, left)
        left -= length
        for i in range(ROWS):
            pixels[i] = starts[i] + s.first_channel
            if reading != BROADCAST:
                prefetch(pixels[i] + s.channels)  # the next bundle's
        if reading != PERMUTED and starts[0] == starts[ROWS - 1] and is_padding(s.runs, starts):
            weights += length * PANEL
        else:
            for k in range(length):
                for j in range(vectors):
                    filters[j] = in_register(load(weights + j * LANES))
                for i in range(ROWS):
                    x = read_channel(reading, pixels[i], k, s.firsts, s.channels)
                    for j in range(vectors):
                        sums[i][j] = accumulate(x, filters[j], sums[i][j])
                weights += PANEL
        starts += s.runs.stride
    if reading == IN_PAIRS:
        for i in range(ROWS):
            for j in range((vectors + 1) // 2):
                low, high = sums[i][2 * j], sums[i][min(2 * j + 1, vectors - 1)]
                sums[i][j] = one_of_pairs(low, high, s.firsts, 0) + one_of_pairs(low, high, s.firsts, 1)
        vectors = (vectors + 1) // 2
    for j in range(vectors):  # nothing of the epilogue may move up into the loops
        for i in range(ROWS):
            results[i] = in_register(sums[i][j])
        s = <const Strip*>opaque(s)
        finish(s, results, first, j, LANES if j < vectors - 1 else s.columns - j * LANES)


cdef inline void convolve_tiles(const Strip* s, Reading reading, int vectors) noexcept nogil:
    cdef Int first
    for first from 0 <= first < s.rows by ROWS:
        convolve_tile(s, first, reading, vectors)


cdef inline void convolve_lanes(const Strip* s, Reading reading, Int lanes) noexcept nogil:
    if lanes > (VECTORS - 1) * LANES:
        convolve_tiles(s, reading, VECTORS)
    elif lanes > LANES:  # a tile has two or three vectors
        convolve_tiles(s, reading, 2)
    else:
        convolve_tiles(s, reading, 1)


cdef void convolve_strip(const Direct* d, const Strip* s) noexcept nogil:
    if d.groups.bundled > 1:
        convolve_tiles(s, PERMUTED, 1)
    elif d.in_pairs:
        convolve_lanes(s, IN_PAIRS, 2 * s.columns)
    else:
        convolve_lanes(s, BROADCAST, s.columns)


cdef inline Int panel_filters(const Direct* d) noexcept nogil:
    return PANEL // 2 if d.in_pairs else PANEL


cdef inline Int column_of(const Direct* d, Int panel) noexcept nogil:
    return panel // d.b.panels * d.groups.bundled * d.groups.filters + panel % d.b.panels * panel_filters(d)


cdef inline Int spare_stride(const Direct* d) noexcept nogil:
    return round_up(d.groups.count * d.groups.filters, LANES) | LANES


cdef void convolve_into_blocks(const Direct* d, const Piece* piece, Strip* s) noexcept nogil:
    cdef Int vector, at, columns
    s.out, s.out_stride = vector_at(&d.blocked, piece.matrix, piece.row, s.column), d.blocked.pixel_step
    for vector in range(VECTORS):
        s.offsets[vector] = vector_at(&d.blocked, piece.matrix, piece.row, s.column + vector * LANES) - s.out
    convolve_strip(d, s)
    if d.post.chain:
        for at from 0 <= at < s.columns by LANES:
            columns = min(s.columns - at, <Int>LANES)
            run_chain(d.post.chain, s.out + s.offsets[at // LANES], s.out_stride, s.row, s.rows, s.column + at, columns)
    if s.column + s.columns == d.groups.count * d.groups.filters:
        zero_padding(&d.blocked, piece.matrix, piece.row, s.rows, s.column + s.columns)


cdef void convolve_piece(const Direct* d, const Piece* piece, char* scratch, bint is_listed) noexcept nogil:
    cdef const Groups* groups = &d.groups
    cdef Runs runs = runs_in(&d.window, groups, d.split.chunk_rows, scratch)
    cdef Int panel, bundle, column, run, row, vector, first = column_of(d, piece.first_panel)
    cdef Strip s
    s.runs, s.post, s.row, s.rows = &runs, &d.post, piece.matrix * d.rows + piece.row, piece.rows
    cdef float* out = d.post.out + s.row * d.post.out_stride + first
    if not is_listed:
        list_runs(&runs, &d.window, d.images, s.row, s.rows)
        for row in range(piece.rows, round_up(piece.rows, ROWS)):
            for run in range(runs.count):
                runs.starts[run * runs.stride + row] = runs.padding
    s.firsts = first_of_pairs() if d.in_pairs else first_channels(groups)
    s.depth = d.b.depth
    s.out_stride = d.post.out_stride
    for vector in range(VECTORS):
        s.offsets[vector] = vector * LANES
    if d.post.chain and not d.post.in_place:
        out, s.out_stride = <float*>(scratch + d.spare_at), spare_stride(d)
    for panel in range(piece.first_panel, piece.end_panel):
        bundle, column = panel // d.b.panels, panel % d.b.panels * panel_filters(d)
        s.first_channel = bundle * groups.bundled * groups.channels
        s.channels = groups_in(groups, bundle) * groups.channels
        s.weights = <const float*>(d.b.data + panel * d.b.panel_bytes)
        s.column = column_of(d, panel)
        s.columns = min(groups_in(groups, bundle) * groups.filters - column, panel_filters(d))
        if d.blocked.data:
            convolve_into_blocks(d, piece, &s)
        else:
            s.out = out + s.column - first
            convolve_strip(d, &s)
    if d.post.chain and not d.blocked.data:
        run_chain(d.post.chain, out, s.out_stride, s.row, s.rows, first, s.column + s.columns - first)


cdef void direct_piece(const Direct* d, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&d.split, index, d.rows, bundle_count(&d.groups) * d.b.panels)
    convolve_piece(d, &piece, worker.scratch, worker.holds == piece.chunk)
    worker.holds = piece.chunk


cdef void convolve_rows(const Direct* d, Int first, Int end, Int bundle, Int bundles, char* scratch) noexcept nogil:
    """For a kernel that nests this one."""
    cdef Piece piece = Piece(0, 0, 0, 0, bundle * d.b.panels, (bundle + bundles) * d.b.panels)
    while first < end:
        piece.row, piece.rows = first, min(end - first, d.split.chunk_rows)
        convolve_piece(d, &piece, scratch, False)
        first += d.split.chunk_rows


cdef void prepare_direct(Direct* d, Launch* launch) noexcept nogil:
    lay_out_weights(&d.b)
    cdef Int panels = bundle_count(&d.groups) * d.b.panels
    cdef Int most_rows = SHALLOW_CHUNK_ROWS if d.b.depth <= 32 else CHUNK_ROWS
    if d.groups.count > 1 and d.window.x.step > LANES:
        most_rows = GROUPED_CHUNK_ROWS
    d.split = split_product(launch, d.matrices, d.rows, panels, ROWS, most_rows, 2.0 / PANEL, 4 + d.b.depth)
    launch.task, launch.flushes = <Task>direct_piece, True
    launch.scratch = d.spare_at = runs_bytes(&d.window, &d.groups, d.split.chunk_rows)
    if d.post.chain and not d.post.in_place:
        launch.scratch += 4 * d.split.chunk_rows * spare_stride(d)


KERNELS = {"Direct": <size_t>prepare_direct}
