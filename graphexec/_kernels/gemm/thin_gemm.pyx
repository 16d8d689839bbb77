"""Many short rows times one tiny matrix, as in moving points or mixing colours. The floor is copying the rows.

A vector holds several rows of A, and of the result. Each term is a permutation that lines up the one with the other.
"""
from libc.stdint cimport int32_t

from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, share, task_count
from ..simd.simd cimport (
    LANES, as_bits, load, load_first, madd, prefetch_near, store, store_first, vf, vi, zeros,
)


cdef extern from "lanes.h" nogil:
    vf permute(vf x, vi indices)

cpdef enum:
    LONGEST_SIDE = 4  # of B

cdef enum:
    FLOATS_AHEAD = 512


cdef struct ThinGemm:  # all three are dense
    const float* a
    const float* b
    float* out
    Int rows
    Int depth
    Int columns
    Int tasks  # derived


cdef struct Term:  # for each lane of the result
    int32_t sources[LANES]
    float factors[LANES]


cdef inline Int rows_together(const ThinGemm* g) noexcept nogil:
    return LANES // max(g.depth, g.columns)


cdef inline vf product_of(vf rows, const Term* terms, int depth) noexcept nogil:
    cdef vf total = zeros()
    cdef Unrolled k
    for k in range(depth):
        total = madd(permute(rows, as_bits(load(<const float*>terms[k].sources))), load(terms[k].factors), total)
    return total


cdef inline void multiply_rows(const ThinGemm* g, Int first, Int rows, int depth) noexcept nogil:
    cdef Term terms[LONGEST_SIDE]
    cdef Int lane, k, count
    cdef Int columns = g.columns, together = rows_together(g)
    cdef const float* a = g.a + first * depth
    cdef float* out = g.out + first * columns
    for k in range(depth):
        for lane in range(LANES):
            terms[k].sources[lane] = min(lane // columns, together - 1) * depth + k
            terms[k].factors[lane] = g.b[k * columns + lane % columns]
    while rows > 0:
        count = min(rows, together)
        if rows >= LANES:  # the next store overwrites the spare lanes
            prefetch_near(a + FLOATS_AHEAD)
            prefetch_near(out + FLOATS_AHEAD)
            store(out, product_of(load(a), terms, depth))
        else:
            store_first(out, product_of(load_first(a, count * depth), terms, depth), count * columns)
        a += count * depth
        out += count * columns
        rows -= count


cdef void multiply_part(const ThinGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Int first = share(g.rows, index, g.tasks)
    cdef Int rows = share(g.rows, index + 1, g.tasks) - first
    if g.depth == 2:
        multiply_rows(g, first, rows, 2)
    elif g.depth == 3:
        multiply_rows(g, first, rows, 3)
    else:
        multiply_rows(g, first, rows, 4)


cdef void prepare_thin_gemm(ThinGemm* g, Launch* launch) noexcept nogil:
    launch.task, launch.flushes = <Task>multiply_part, True
    launch.tasks = g.tasks = task_count(launch, g.rows, 1)


KERNELS = {"ThinGemm": <size_t>prepare_thin_gemm}
