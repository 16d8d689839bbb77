"""A few rows times a wide B that was never packed. Memory gives whole rows far faster than panels."""
from ..elementwise.chain cimport apply_epilogue, run_chain
from ..runtime.kernel cimport Int, Task, Unrolled, Worker, ceil_div, offset_of, share, task_count
from ..simd.simd cimport LANES, fill_floats, load, load_upto, madd, splat, store, store_upto, vf, zeros

cdef enum:
    WIDEST = 1024  # columns of a task, whose sums stay in L1
    TERMS = 4  # at once
    BLOCK = 1024  # a longer sum is taken in blocks, or its rounding errors could add up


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
