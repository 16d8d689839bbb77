"""Matmul, batched or not, and convolution, with their post-ops."""
from ..elementwise.chain cimport apply_epilogue, run_chain, run_chain_in_place
from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport Task, Worker, ceil_div, offset_of, round_up
from ..simd.simd cimport LANES, load_upto, store_upto
from .gemv cimport are_tiny, prepare_gemv, prepare_tiny_products
from .im2col cimport OVERRUN, im2col
from .macrokernel cimport Product, multiply, multiply_by_transpose, product_floats, scales_rows, tile_height
from .microkernel cimport PANEL
from .pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from .pack_b cimport INT16, lay_out_weights, pack_panel, word_bytes, words_in
from .partition cimport Piece, piece_of, split_product

cpdef enum:
    MOST_UNPACKED_ROWS = 4  # up to here, B is read where it lies rather than packed first

cdef enum:
    CHAINED_COLUMNS = 64  # at once, if in place; on rows of a few vectors, a chain cannot overlap their latencies


cdef void gather_rows(const Gemm* g, const float* a, Int row, Int rows, float* target) noexcept nogil:
    cdef Matrix source = Matrix(<char*>(a + row * g.a.row_stride), 4 * g.a.row_stride, 4 * g.a.column_stride)
    cdef Matrix rowwise = Matrix(<char*>target, 4 * g.gathered_stride, 4)
    if g.window:
        im2col(g.window, a, row, rows, target, g.gathered_stride)
    else:
        copy_matrix(&rowwise, &source, rows, g.b.depth, 4)


cdef Rows ready_rows(const Gemm* g, const Piece* piece, Worker* worker) noexcept nogil:
    """The chunk's rows as the microkernel wants them. A worker's tasks on one chunk share the work."""
    cdef const float* a = g.a.data + offset_of(piece.matrix, g.batch_rank, g.batch_shape, g.a.batch_strides)
    cdef float* gathered = <float*>worker.scratch
    cdef bint is_new = worker.holds != piece.chunk
    cdef Int group, count
    worker.holds = piece.chunk
    if not g.scaled:
        if not g.gathered_stride:
            return plain_rows(&g.b, a + piece.row * g.a.row_stride, piece.rows, g.a.row_stride)
        if is_new:
            gather_rows(g, a, piece.row, piece.rows, gathered)
        return plain_rows(&g.b, gathered, piece.rows, g.gathered_stride)
    cdef Rows rows = scaled_rows(&g.b, gathered + g.scaled_at, g.split.chunk_rows)
    rows.count = piece.rows
    if is_new and not g.gathered_stride:
        scale_rows(&rows, &g.b, 0, piece.rows, a + piece.row * g.a.row_stride, g.a.row_stride)
    elif is_new:
        for group in range(ceil_div(piece.rows, LANES)):
            count = min(piece.rows - group * LANES, <Int>LANES)
            gather_rows(g, a, piece.row + group * LANES, count, gathered)
            scale_rows(&rows, &g.b, group * LANES, count, gathered, g.gathered_stride)
    return rows


cdef void multiply_few_rows_by_transpose(const Gemm* g, const Product* p, const float* b) noexcept nogil:
    cdef Int row, j, count
    cdef float* sums
    multiply_by_transpose(
        p.a.data, p.a.stride, p.a.count, b, g.unpacked_b.column_stride, p.columns, g.b.depth, p.spare, PANEL
    )
    for row in range(p.a.count):
        for j in range(ceil_div(p.columns, LANES)):
            sums, count = p.spare + row * PANEL + j * LANES, p.columns - j * LANES
            store_upto(
                p.out + row * p.out_stride + j * LANES,
                apply_epilogue(p.post, load_upto(sums, count), p.row + row, p.column + j * LANES, count), count,
            )


cdef void multiply_unpacked(const Gemm* g, Product* p, const float* b, Int panel, float* scratch) noexcept nogil:
    cdef const Strided* layout = &g.unpacked_b
    if g.rows <= MOST_UNPACKED_ROWS and layout.row_stride == 1:
        multiply_few_rows_by_transpose(g, p, b + panel * PANEL * layout.column_stride)
        return
    if g.rows <= 2 * MOST_UNPACKED_ROWS and layout.column_stride == 1 and layout.row_stride and p.columns % LANES == 0:
        p.panel, p.panel_stride = <const char*>(b + panel * PANEL), 4 * layout.row_stride
    else:
        p.panel, p.panel_stride = <char*>scratch, 0
        pack_panel(&g.b, panel, <char*>scratch, b, layout.row_stride, layout.column_stride, NULL)
    multiply(p)


cdef void multiply_piece(const Gemm* g, const Piece* piece, Worker* worker) noexcept nogil:
    cdef Rows rows = ready_rows(g, piece, worker)
    cdef Int panel, b_offset = offset_of(piece.matrix, g.batch_rank, g.batch_shape, g.unpacked_b.batch_strides)
    cdef Int waiting = 0  # columns that the chain has yet to run on
    cdef float* scratch = <float*>worker.scratch
    cdef Product p
    p.a, p.b, p.post, p.spare, p.panel_stride = &rows, &g.b, &g.post, scratch + g.spare_at, 0
    p.cold = g.b.data != NULL and (piece.row == 0 or g.b.panels * g.b.panel_bytes > l2_bytes // 2)
    p.row = piece.row + (0 if g.side_by_side else piece.matrix * g.rows)
    for panel in range(piece.first_panel, piece.end_panel):
        p.column = panel * PANEL + (piece.matrix * g.b.columns if g.side_by_side else 0)
        p.columns = min(g.b.columns - panel * PANEL, <Int>PANEL)
        if g.post.chain and not g.post.in_place:
            p.out, p.out_stride = p.spare, PANEL
        else:
            p.out, p.out_stride = g.post.out + p.row * g.post.out_stride + p.column, g.post.out_stride
        if g.b.data:
            p.panel = g.b.data + (b_offset * g.b.panels + panel) * g.b.panel_bytes
            multiply(&p)
        else:
            multiply_unpacked(g, &p, g.unpacked_b.data + b_offset, panel, scratch + g.panel_at)
        waiting += p.columns
        if g.post.chain and not g.post.in_place:
            run_chain(g.post.chain, p.out, p.out_stride, p.row, piece.rows, p.column, p.columns)
        elif waiting >= CHAINED_COLUMNS or panel + 1 == piece.end_panel:
            run_chain_in_place(&g.post, p.row, piece.rows, p.column + p.columns - waiting, waiting)
            waiting = 0


cdef void gemm_piece(const Gemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.b.panels)
    multiply_piece(g, &piece, worker)


cdef void multiply_rows(const Gemm* g, Int first, Int end, char* scratch) noexcept nogil:
    """Some rows of a single product, for a kernel that nests this one."""
    cdef Worker worker
    cdef Piece piece
    while first < end:
        worker = Worker(scratch, -1, NULL)
        piece = Piece(0, 0, first, min(end - first, g.split.chunk_rows), 0, g.b.panels)
        multiply_piece(g, &piece, &worker)
        first += g.split.chunk_rows


cdef Int most_chunk_rows(const Gemm* g) noexcept nogil:
    """If B stays in L2, short chunks keep A and the result in L1. If not, each chunk must read B again."""
    cdef Int row_bytes = max(4 * words_in(&g.b, g.b.depth), 1)
    if g.b.sliced:  # each chunk slices B again
        return min(max(l2_bytes // 2 // (row_bytes if g.b.storage == INT16 else row_bytes * 3 // 2), 32), 256)
    cdef bint is_transposed = g.post.out_stride == 0  # its columns are then written in runs as long as a chunk
    if g.b.data and g.b.panels * g.b.panel_bytes <= l2_bytes // 2 and not is_transposed:
        return 48
    return min(max(l2_bytes * 5 // 8 // row_bytes, 64), 256)


cdef void prepare_gemm(Gemm* g, Launch* launch) noexcept nogil:
    if g.rows <= MOST_UNPACKED_ROWS and g.unpacked_b.column_stride == 1 and g.b.columns >= 3 * PANEL and not g.window:
        prepare_gemv(g, launch)
        return
    if are_tiny(g):
        prepare_tiny_products(g, launch)
        return
    lay_out_weights(&g.b)
    g.scaled = scales_rows(&g.b, g.rows)
    cdef Int cycles = 8 + words_in(&g.b, g.b.depth) * (1 + word_bytes(&g.b) // (16 * max(g.rows, 1)))
    g.split = split_product(
        launch, g.matrices, g.rows, g.b.panels, tile_height(g.scaled), most_chunk_rows(g), 2.0 / PANEL, cycles
    )
    if g.window or (g.a.column_stride != 1 and g.b.depth > 1):
        g.gathered_stride = round_up(g.b.depth + OVERRUN // 4, LANES) | LANES
    g.scaled_at = g.gathered_stride * (<Int>LANES if g.scaled else g.split.chunk_rows)
    g.spare_at = g.scaled_at + (scaled_floats(&g.b, g.split.chunk_rows) if g.scaled else 0)
    g.panel_at = g.spare_at + product_floats(&g.b, g.split.chunk_rows)
    launch.task, launch.flushes = <Task>gemm_piece, True
    launch.scratch = 4 * g.panel_at + (0 if g.b.data else g.b.panel_bytes)


KERNELS = {"Gemm": <size_t>prepare_gemm}
