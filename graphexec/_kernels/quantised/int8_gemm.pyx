"""Matmul and convolution on int8 and uint8."""
from libc.stdint cimport int32_t, uint8_t, uint32_t

from ..elementwise.chain cimport Chain, run_chain
from ..gemm.im2col cimport OVERRUN, im2col_int8
from ..gemm.microkernel cimport PANEL
from ..gemm.partition cimport Piece, Split, piece_of, split_product
from ..gemm.window cimport Window
from ..runtime.cpu_info cimport l1_bytes, l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, offset_of, round_up
from ..simd.simd cimport LANES, copy_bytes, splat_int, vi
from .int8_epilogue cimport Epilogue, Rescaling, prepare_epilogue
from .int8_microkernel cimport Int8Product, multiply_by_columns, multiply_int8
from .int8_pack cimport PanelHeader, PlainInt8, int8_panel_bytes, int8_words, pack_int8_panels, plain_column
from .requantise cimport Coding, unsigned_zero

cdef enum:
    FEW_ROWS = 6  # up to here, B is read where it lies rather than packed first


cdef struct Int8Gemm:
    Int rows
    Int depth
    Int columns
    const uint8_t* a
    Int* a_batch_strides
    Int a_stride
    const Window* window  # if A's rows are the patches of images
    Coding coding
    const char* b  # from PackInt8, or NULL if B is known only at run time
    PlainInt8 plain_b
    Int* b_batch_strides  # in matrices
    Int b_has_zeros
    Int batch_rank
    Int* batch_shape
    Int matrices
    Int side_by_side  # whether the results are groups of columns, not of rows
    Rescaling rescaling
    # Derived:
    Split split
    Int panels
    Int panel_bytes
    Int together  # how many panels of a plain B are packed at once
    Int gathered_stride  # 0 if A's rows are read where they lie
    Int sums_at  # offsets in scratch
    Int panel_at
    Int spare_at


cdef void gather_int8_rows(const Int8Gemm* g, const uint8_t* a, const Piece* piece, uint8_t* target) noexcept nogil:
    cdef Int row, i, stride = g.gathered_stride
    cdef vi* vectors
    if g.window:
        im2col_int8(g.window, a, piece.row, piece.rows, target, stride, g.coding.zero[0])
    else:
        for row in range(piece.rows):
            copy_bytes(<char*>target + row * stride, <const char*>a + (piece.row + row) * g.a_stride, g.depth)
    for row in range(piece.rows if g.coding.flip else 0):
        vectors = <vi*>(target + row * stride)
        for i in range(ceil_div(g.depth, 4 * LANES)):
            vectors[i] = vectors[i] ^ splat_int(<int32_t>0x80808080)


cdef void sum_rows(const Int8Product* p, Int depth, int32_t* sums) noexcept nogil:
    cdef Int row, k
    cdef uint32_t total
    for row in range(p.rows):
        total = 0
        for k in range(depth):
            total += p.a[row * p.a_stride + k]
        sums[row] = total


cdef void ready_int8_rows(const Int8Gemm* g, const Piece* piece, Worker* worker, Int8Product* p) noexcept nogil:
    """The chunk's rows as the microkernel wants them. A worker's tasks on one chunk share the work."""
    cdef const uint8_t* a = g.a + offset_of(piece.matrix, g.batch_rank, g.batch_shape, g.a_batch_strides)
    cdef int32_t* sums = <int32_t*>(worker.scratch + g.sums_at)
    p.a = <const uint8_t*>worker.scratch if g.gathered_stride else a + piece.row * g.a_stride
    p.a_stride, p.rows, p.a_sums = g.gathered_stride or g.a_stride, piece.rows, sums if g.b_has_zeros else NULL
    if worker.holds != piece.chunk:
        worker.holds = piece.chunk
        if g.gathered_stride:
            gather_int8_rows(g, a, piece, <uint8_t*>worker.scratch)
        if g.b_has_zeros:
            sum_rows(p, g.depth, sums)


cdef void multiply_by_panel(
    const Int8Gemm* g, Int matrix, const Piece* piece, Int panel, Worker* worker, Int8Product* p, Epilogue* epilogue
) noexcept nogil:
    cdef Int slot = (panel - piece.first_panel) % g.together, count = min(piece.end_panel - panel, g.together)
    if g.b:
        p.panel = <const PanelHeader*>(g.b + (matrix * g.panels + panel) * g.panel_bytes)
        p.ahead = <const char*>p.panel + g.panel_bytes
    elif p.rows <= FEW_ROWS and g.plain_b.row_stride == 1 and g.depth % 4 == 0:
        multiply_by_columns(p[0], &g.plain_b, matrix, panel * PANEL, epilogue)
        return
    else:
        if slot == 0:
            pack_int8_panels(&g.plain_b, matrix, panel * PANEL, count, p.rows, worker.scratch + g.panel_at)
        p.panel = <const PanelHeader*>(worker.scratch + g.panel_at + slot * g.panel_bytes)
        p.ahead = <const char*>plain_column(&g.plain_b, matrix, (panel + 1) * PANEL)
    multiply_int8(p, epilogue)


cdef void int8_gemm_piece(const Int8Gemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Piece piece = piece_of(&g.split, index, g.rows, g.panels)
    cdef Int panel, matrix = offset_of(piece.matrix, g.batch_rank, g.batch_shape, g.b_batch_strides)
    cdef Int column, row = piece.row + (0 if g.side_by_side else piece.matrix * g.rows)
    cdef const Chain* chain = g.rescaling.post.chain
    cdef const char* head
    cdef Int head_stride
    cdef Int8Product p
    cdef Epilogue epilogue
    ready_int8_rows(g, &piece, worker, &p)
    p.a_zero, p.words = unsigned_zero(&g.coding), int8_words(g.depth)
    for panel in range(piece.first_panel, piece.end_panel):
        column = panel * PANEL + (piece.matrix * g.columns if g.side_by_side else 0)
        p.columns = min(g.columns - panel * PANEL, <Int>PANEL)
        prepare_epilogue(&epilogue, &g.rescaling, row, column, p.columns)
        if chain and not g.rescaling.post.in_place:
            epilogue.out, epilogue.out_stride = worker.scratch + g.spare_at, 4 * PANEL
        head, head_stride = epilogue.out, epilogue.out_stride // 4
        multiply_by_panel(g, matrix, &piece, panel, worker, &p, &epilogue)
        if chain:
            run_chain(chain, head, head_stride, row, p.rows, column, p.columns)


cdef Int most_int8_rows(const Int8Gemm* g) noexcept nogil:
    """If B stays in L2, short chunks keep A and the result in L1. If not, each chunk must read or pack B again."""
    if g.plain_b.matrices == 0 and g.panels * g.panel_bytes <= l2_bytes // 4:
        return min(max(l1_bytes // 2 // max(g.depth, 1), 48), 128)
    return min(max(l2_bytes // 2 // max(g.depth, 1), 64), 256)


cdef void prepare_int8_gemm(Int8Gemm* g, Launch* launch) noexcept nogil:
    g.panels, g.panel_bytes = ceil_div(g.columns, PANEL), int8_panel_bytes(g.depth)
    cdef Int cycles = 4 + int8_words(g.depth) * (1 + PANEL // (4 * max(g.rows, 1)))
    cdef Int most_rows = most_int8_rows(g), multiple = 1
    if g.plain_b.matrices and g.rows and g.panels >= 4 * launch.threads:  # every chunk packs B, so have the fewest
        multiple = ceil_div(g.rows, ceil_div(g.rows, most_rows))
    # Weights are fetched ahead, but rows that another core wrote are waited for, so rows count for extra.
    g.split = split_product(launch, g.matrices, g.rows, g.panels, multiple, most_rows, 8.0 / PANEL, cycles)
    if g.window or g.coding.flip or g.depth % 4:
        g.gathered_stride = round_up(g.depth + OVERRUN, CACHE_LINE) | CACHE_LINE
    g.sums_at = g.gathered_stride * g.split.chunk_rows
    g.panel_at = g.sums_at + round_up(4 * g.split.chunk_rows, CACHE_LINE)
    g.together = min(max(l2_bytes * 7 // 8 // g.panel_bytes, 1), 8) if g.plain_b.column_stride == 1 else 1
    g.spare_at = g.panel_at + (g.together * g.panel_bytes if g.plain_b.matrices else 0)
    launch.task, launch.scratch = <Task>int8_gemm_piece, g.spare_at + 4 * PANEL * g.split.chunk_rows


KERNELS = {"Int8Gemm": <size_t>prepare_int8_gemm}
