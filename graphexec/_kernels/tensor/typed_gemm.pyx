"""Matrix products of any dtype: BLIS's loops around one plain microkernel.

A task is some rows of one block of columns. It packs that block of B into panels that fill about half of L2, and takes
each few rows of A past all of them.
"""
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from ..elementwise.chain cimport Chain, run_chain
from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, offset_of, share, task_count
from ..simd.claim cimport claim
from ..simd.simd cimport load, store, vf, zeros
from ..simd.typed cimport (
    VECTOR_BYTES, Number, lanes_of, load_elements, splat_element, store_elements, typed_accumulate, typed_add,
)

cpdef enum:
    PANEL_BYTES = 2 * VECTOR_BYTES

cdef enum:
    MR = 6  # rows of the microkernel, by two vectors: with B's vectors and one of A, 15 registers
    KC = 256  # terms; MR rows of them stay in L1
    BLOCK_BYTES = 256 << 10  # of B
    WIDEST_BYTES = 4096  # of a block of B, which is wider when it is shallow
    LEAST_ROWS = 96  # of a task, so that packing is a small part of it
    FEW_PANELS = 2  # do not repay a copy of A's rows


cdef struct TypedOperand:  # strides are in bytes
    char* data
    Int* batch_strides
    Int row_stride
    Int column_stride


cdef struct TypedGemm:
    TypedOperand a
    TypedOperand b
    Int panel_stride  # if not 0, B is panels already, so many bytes apart
    char* out  # (matrices, pieces, M, N)
    Int itemsize
    Int floating
    Int batch_rank
    Int* batch_shape
    Int matrices
    Int rows
    Int columns
    Int depth
    Int pieces  # of K, whose products a later step sums
    Int is_symmetric  # so that half of it is copied; a task is then a whole piece
    const Chain* chain  # any post-ops, whose first stream is `out`
    # Derived:
    Int row_parts
    Int units
    Int tasks


cdef struct Interval:
    Int first
    Int count


cdef struct TileOperands:
    Matrix a
    const char* panel
    Matrix out
    Int rows
    Int columns
    Int depth
    Int accumulates


cdef inline Matrix corner(Matrix m, Int row, Int column) noexcept nogil:
    return Matrix(m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride)


cdef void microkernel(const Number* panel, const TileOperands* t) noexcept nogil:
    """Rows past the last repeat it, and are not stored."""
    cdef vf sums[MR][2]
    cdef const char* rows[MR]
    cdef vf a, left, right
    cdef Int _, count
    cdef Int at = 0, step = t.a.column_stride, lanes = lanes_of(panel)
    cdef Number* out
    cdef char* first
    cdef Unrolled i, j
    for i in range(MR):
        rows[i] = t.a.data + min(<Int>i, t.rows - 1) * t.a.row_stride
        sums[i][0] = zeros()
        sums[i][1] = zeros()
        claim(t.out.data + i * t.out.row_stride + 2 * PANEL_BYTES)  # for the tile after next
    for _ in range(t.depth):
        left, right = load(<const float*>panel), load(<const float*>(panel + lanes))
        for i in range(MR):
            a = splat_element(<const Number*>(rows[i] + at))
            sums[i][0] = typed_accumulate(panel, a, left, sums[i][0])
            sums[i][1] = typed_accumulate(panel, a, right, sums[i][1])
        panel += 2 * lanes
        at += step
    if t.rows == MR and t.columns >= 2 * lanes and not t.accumulates:  # as most tiles of a shallow product are
        first, step = t.out.data, t.out.row_stride
        for i in range(MR):
            for j in range(2):
                store(<float*>(first + i * step + j * VECTOR_BYTES), sums[i][j])
        return
    for i in range(MR):
        for j in range(2):
            out = <Number*>(t.out.data + i * t.out.row_stride) + j * lanes
            count = t.columns - j * lanes
            if i < t.rows and count > 0:
                if t.accumulates:
                    sums[i][j] = typed_add(panel, sums[i][j], load_elements(out, count, zeros()))
                store_elements(out, sums[i][j], count)


cdef inline void multiply_tile(const TypedGemm* g, const TileOperands* t) noexcept nogil:
    if g.floating and g.itemsize == 4:
        microkernel(<const float*>t.panel, t)
    elif g.floating:
        microkernel(<const double*>t.panel, t)
    elif g.itemsize == 4:
        microkernel(<const int32_t*>t.panel, t)
    else:
        microkernel(<const int64_t*>t.panel, t)


cdef void pack_b(char* panels, Matrix b, Int depth, Int columns, Int itemsize) noexcept nogil:
    cdef Int panel
    cdef Int width = PANEL_BYTES // itemsize
    cdef Matrix source, target
    for panel in range(ceil_div(columns, width)):
        source = corner(b, 0, panel * width)
        target = Matrix(panels + panel * depth * PANEL_BYTES, PANEL_BYTES, itemsize)
        if columns < (panel + 1) * width:
            memset(target.data, 0, depth * PANEL_BYTES)  # stale denormals would slow the idle lanes
        copy_matrix(&target, &source, depth, min(columns - panel * width, width), itemsize)


cdef struct BlockOperands:  # of one matrix and piece
    Matrix a
    Matrix b
    Matrix out
    Int depth
    Int chain_row  # the number of out's first row among all of the result's


cdef void multiply_block(
    const TypedGemm* g, const BlockOperands* m, Interval rows, Interval columns, char* scratch
) noexcept nogil:
    cdef Int k, row, panel, panel_stride
    cdef Int width = PANEL_BYTES // g.itemsize
    cdef Matrix packed_a = Matrix(scratch, g.itemsize, MR * g.itemsize)
    cdef char* panels = scratch + MR * KC * 8
    cdef TileOperands t
    for k from 0 <= k < max(m.depth, 1) by KC:
        t.depth = min(m.depth - k, <Int>KC)
        t.accumulates = k > 0
        panel_stride = g.panel_stride or t.depth * PANEL_BYTES
        if g.panel_stride:
            panels = corner(m.b, k, 0).data + columns.first // width * panel_stride
        else:
            pack_b(panels, corner(m.b, k, columns.first), t.depth, columns.count, g.itemsize)
        for row from rows.first <= row < rows.first + rows.count by MR:
            if g.is_symmetric and row >= columns.first + columns.count:
                break
            t.rows = min(rows.first + rows.count - row, <Int>MR)
            t.a = corner(m.a, row, k)
            if t.a.column_stride != g.itemsize and columns.count > FEW_PANELS * width:
                copy_matrix(&packed_a, &t.a, t.rows, t.depth, g.itemsize)
                t.a = packed_a
            panel = max(row - columns.first, 0) // width if g.is_symmetric else 0
            while panel * width < columns.count:
                t.panel = panels + panel * panel_stride
                t.out = corner(m.out, row, columns.first + panel * width)
                t.columns = columns.count - panel * width
                multiply_tile(g, &t)
                panel += 1
            if g.chain and k + KC >= m.depth:
                run_chain(g.chain, NULL, 0, m.chain_row + row, t.rows, columns.first, columns.count)


cdef void mirror(Matrix square, Int size) noexcept nogil:
    """Copy the upper triangle to the lower."""
    cdef Int row
    cdef Matrix source, target
    for row in range(1, size):
        source = Matrix(corner(square, 0, row).data, 0, square.row_stride)
        target = corner(square, row, 0)
        copy_matrix(&target, &source, 1, row, square.column_stride)


cdef inline Matrix matrix_of(const TypedGemm* g, const TypedOperand* x, Int number) noexcept nogil:
    cdef Int offset = offset_of(number, g.batch_rank, g.batch_shape, x.batch_strides)
    return Matrix(x.data + offset, x.row_stride, x.column_stride)


cdef BlockOperands operands_of(const TypedGemm* g, Int product) noexcept nogil:
    cdef Int number = product // g.pieces, piece = product % g.pieces
    cdef Int k = share(g.depth, piece, g.pieces)
    cdef Int row_bytes = g.columns * g.itemsize
    cdef BlockOperands m
    m.a = corner(matrix_of(g, &g.a, number), 0, k)
    m.b = corner(matrix_of(g, &g.b, number), k, 0)
    m.out = Matrix(g.out + product * g.rows * row_bytes, row_bytes, g.itemsize)
    m.depth = share(g.depth, piece + 1, g.pieces) - k
    m.chain_row = product * g.rows
    return m


cdef inline Interval part_of(Int length, Int grain, Int part, Int parts) noexcept nogil:
    cdef Int first = share(ceil_div(length, grain), part, parts) * grain
    return Interval(first, min(share(ceil_div(length, grain), part + 1, parts) * grain, length) - first)


cdef inline Int column_blocks(const TypedGemm* g) noexcept nogil:
    cdef Int width = min(BLOCK_BYTES // max(min(g.depth, <Int>KC), 1), <Int>WIDEST_BYTES)
    return ceil_div(g.columns * g.itemsize, width // PANEL_BYTES * PANEL_BYTES)


cdef void multiply_part(const TypedGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, block
    cdef Int blocks = column_blocks(g)
    cdef Int width = PANEL_BYTES // g.itemsize
    cdef BlockOperands m
    cdef Interval rows
    for unit in range(share(g.units, index, g.tasks), share(g.units, index + 1, g.tasks)):
        if g.is_symmetric:
            m = operands_of(g, unit)
            for block in range(blocks):
                multiply_block(g, &m, Interval(0, g.rows), part_of(g.columns, width, block, blocks), worker.scratch)
            mirror(m.out, g.rows)
        else:
            m = operands_of(g, unit // blocks // g.row_parts)
            rows = part_of(g.rows, MR, unit // blocks % g.row_parts, g.row_parts)
            multiply_block(g, &m, rows, part_of(g.columns, width, unit % blocks, blocks), worker.scratch)


cdef void prepare_typed_gemm(TypedGemm* g, Launch* launch) noexcept nogil:
    cdef Int products = g.matrices * g.pieces
    cdef Int blocks = products * column_blocks(g)
    cdef Int row_tiles = ceil_div(g.rows, MR)
    cdef Int tiles = products * row_tiles * ceil_div(g.columns * g.itemsize, PANEL_BYTES)
    if not tiles:
        return
    cdef Int tasks = task_count(launch, tiles, 40 + MR * g.depth // g.pieces)
    cdef Int most_row_parts = max(g.rows // LEAST_ROWS, ceil_div(launch.threads, blocks))
    g.row_parts = min(ceil_div(tasks, blocks), most_row_parts, row_tiles)
    g.units = products if g.is_symmetric else blocks * g.row_parts
    launch.task = <Task>multiply_part
    launch.tasks = g.tasks = min(tasks, g.units)
    launch.scratch = MR * KC * 8 + (0 if g.panel_stride else min(g.depth * WIDEST_BYTES, <Int>BLOCK_BYTES))


KERNELS = {"TypedGemm": <size_t>prepare_typed_gemm}
