"""Products that read B where it lies.

For a few rows times a wide B, memory gives whole rows far faster than panels. For tiny matrices, packing each and
setting up its tiles would take longer than multiplying.
"""
from ..elementwise.chain cimport apply_epilogue, apply_epilogue_to_rows, run_chain
from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport Int, Task, Unrolled, Worker, ceil_div, offset_of, round_up, share, task_count
from ..simd.simd cimport LANES, fill_floats, load, load_upto, madd, prefetch_near, splat, store, store_upto, vf, zeros
from .gemm cimport Strided

cdef enum:
    WIDEST = 1024  # columns of a task, whose sums stay in L1
    TERMS = 4  # at once
    BLOCK = 1024  # a longer sum is taken in blocks, or its rounding errors could add up
    TINY = 32  # the most rows or terms of a tiny matrix
    TINY_TILE = 4  # rows
    CHAINED_ROWS = 256  # of tiny matrices, which a chain takes together


cdef inline void add_terms(
    const Gemm* g, const float* a, const float* b, int terms, Int columns, float* sums
) noexcept nogil:
    cdef Int column, b_stride = g.unpacked_b.row_stride
    cdef vf factors[TERMS]
    cdef vf total
    cdef Unrolled i
    for i in range(terms):
        factors[i] = splat(a[i * g.a.column_stride])
    for column from 0 <= column < columns by LANES:
        for i in range(terms):  # the hardware would start on each row too late
            prefetch_near(b + (TERMS + i) * b_stride + column)
        total = factors[0] * load_upto(b + column, columns - column)
        for i in range(1, terms):
            total = madd(factors[i], load_upto(b + i * b_stride + column, columns - column), total)
        store(sums + column, load(sums + column) + total)


cdef void finish_row(const Gemm* g, float* sums, Int row, Int first, Int columns) noexcept nogil:
    cdef float* out = sums if g.post.chain else g.post.out + row * g.post.out_stride + first
    cdef Int at
    for at from 0 <= at < columns by LANES:
        store_upto(out + at, apply_epilogue(&g.post, load(sums + at), row, first + at, columns - at), columns - at)
    if g.post.chain:
        run_chain(g.post.chain, sums, 0, row, 1, first, columns)


cdef void sum_block(const Gemm* g, const float* a, const float* b, Int depth, Int columns, float* sums) noexcept nogil:
    cdef Int row, terms
    for row in range(g.rows):
        fill_floats(sums + row * WIDEST, zeros(), ceil_div(columns, LANES) * LANES)
    while depth:
        terms = TERMS if depth >= TERMS else 1
        for row in range(g.rows):
            if terms == TERMS:
                add_terms(g, a + row * g.a.row_stride, b, TERMS, columns, sums + row * WIDEST)
            else:
                add_terms(g, a + row * g.a.row_stride, b, 1, columns, sums + row * WIDEST)
        a += terms * g.a.column_stride
        b += terms * g.unpacked_b.row_stride
        depth -= terms


cdef void multiply_matrix(const Gemm* g, Int matrix, Int first, Int columns, float* sums) noexcept nogil:
    cdef const float* a = g.a.data + offset_of(matrix, g.batch_rank, g.batch_shape, g.a.batch_strides)
    cdef const float* b = g.unpacked_b.data + offset_of(matrix, g.batch_rank, g.batch_shape, g.unpacked_b.batch_strides)
    cdef float* later = sums + g.rows * WIDEST
    cdef Int row, k, at
    sum_block(g, a, b + first, min(g.b.depth, <Int>BLOCK), columns, sums)
    for k from BLOCK <= k < g.b.depth by BLOCK:
        a += BLOCK * g.a.column_stride
        b += BLOCK * g.unpacked_b.row_stride
        sum_block(g, a, b + first, min(g.b.depth - k, <Int>BLOCK), columns, later)
        for row in range(g.rows):
            for at from row * WIDEST <= at < row * WIDEST + columns by LANES:
                store(sums + at, load(sums + at) + load(later + at))
    for row in range(g.rows):
        finish_row(g, sums + row * WIDEST, matrix * g.rows + row, first, columns)


cdef void gemv_part(const Gemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Int chunk = index // g.split.parts, part = index % g.split.parts, vectors = ceil_div(g.b.columns, LANES)
    cdef Int matrix, first = share(vectors, part, g.split.parts) * LANES
    cdef Int columns = min(share(vectors, part + 1, g.split.parts) * LANES, g.b.columns) - first
    for matrix in range(share(g.matrices, chunk, g.split.chunks), share(g.matrices, chunk + 1, g.split.chunks)):
        multiply_matrix(g, matrix, first, columns, <float*>worker.scratch)


cdef void prepare_gemv(Gemm* g, Launch* launch) noexcept nogil:
    cdef Int tasks = task_count(launch, g.matrices * ceil_div(g.b.columns, LANES), 2 * g.b.depth)
    if tasks:
        g.split.chunks = min(tasks, g.matrices)
        g.split.parts = ceil_div(min(tasks, launch.threads), g.split.chunks)
        g.split.parts *= ceil_div(g.b.columns, WIDEST * g.split.parts)
        launch.task, launch.tasks, launch.flushes = <Task>gemv_part, g.split.chunks * g.split.parts, True
        launch.scratch = 2 * 4 * g.rows * WIDEST


cdef inline void multiply_tiny_tile(
    const Gemm* g, const float* a, Matrix b, Int row, Int rows, float* out, Int out_stride
) noexcept nogil:
    """Rows past the last repeat it, and are not stored."""
    cdef vf sums[TINY_TILE]
    cdef vf b_row
    cdef Int k
    cdef Unrolled i
    for i in range(TINY_TILE):
        sums[i] = zeros()
    for k in range(g.b.depth):
        b_row = load_upto(<const float*>(b.data + k * b.row_stride), g.b.columns)
        for i in range(TINY_TILE):
            sums[i] = madd(splat(a[min(<Int>i, rows - 1) * g.a.row_stride + k * g.a.column_stride]), b_row, sums[i])
    apply_epilogue_to_rows(&g.post, sums, TINY_TILE, row, rows, 0, g.b.columns)
    for i in range(TINY_TILE):
        if i < rows:
            store_upto(out + i * out_stride, sums[i], g.b.columns)


cdef inline void multiply_tiny(const Gemm* g, Int matrix, float* out, Int out_stride, char* room) noexcept nogil:
    cdef const Strided* layout = &g.unpacked_b
    cdef const float* a = g.a.data + offset_of(matrix, g.batch_rank, g.batch_shape, g.a.batch_strides)
    cdef const float* data = layout.data + offset_of(matrix, g.batch_rank, g.batch_shape, layout.batch_strides)
    cdef Matrix b = Matrix(<char*>data, 4 * layout.row_stride, 4 * layout.column_stride)
    cdef Matrix rowwise = Matrix(room, 4 * LANES, 4)
    cdef Int row
    if layout.column_stride != 1 and g.b.columns > 1:
        copy_matrix(&rowwise, &b, g.b.depth, g.b.columns, 4)
        b = rowwise
    for row from 0 <= row < g.rows by TINY_TILE:
        multiply_tiny_tile(
            g, a + row * g.a.row_stride, b, matrix * g.rows + row, g.rows - row, out + row * out_stride, out_stride
        )


cdef void tiny_products_part(const Gemm* shared, Int index, Worker* worker) noexcept nogil:
    cdef Gemm g = shared[0]  # a copy, which no store can alias
    cdef Int first = share(g.matrices, index, g.split.chunks), end = share(g.matrices, index + 1, g.split.chunks)
    cdef Int matrix, count, stride = g.b.columns if g.post.chain else g.post.out_stride
    cdef float* out
    while first < end:
        count = min(end - first, CHAINED_ROWS // g.rows)
        out = <float*>worker.scratch + TINY * LANES if g.post.chain else g.post.out + first * g.rows * stride
        for matrix in range(count):
            multiply_tiny(&g, first + matrix, out + matrix * g.rows * stride, stride, worker.scratch)
        if g.post.chain:
            run_chain(g.post.chain, out, stride, first * g.rows, count * g.rows, 0, g.b.columns)
        first += count


cdef bint are_tiny(const Gemm* g) noexcept nogil:
    cdef bint is_small = 0 < g.rows <= TINY and g.b.depth <= TINY and 0 < g.b.columns <= LANES
    return is_small and g.matrices > 1 and not g.b.data and not g.window


cdef void prepare_tiny_products(Gemm* g, Launch* launch) noexcept nogil:
    launch.tasks = g.split.chunks = task_count(launch, g.matrices, 16 + round_up(g.rows, TINY_TILE) * g.b.depth)
    launch.task, launch.flushes = <Task>tiny_products_part, True
    launch.scratch = 4 * LANES * (TINY + CHAINED_ROWS)
