"""Softmax, layer norm and RMS norm of each column of a stack of matrices, such as the channels of NCHW pixels.

A strip of columns is copied to scratch, because rows that lie a power of two apart would fight over a few sets of L1.
"""
from libc.stdint cimport uint16_t

from ..elementwise.chain cimport PostOps, apply_epilogue, run_chain
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.scalars cimport load_narrow
from ..simd.simd cimport LANES, load, load_upto, prefetch, store, store_upto, vf
from .row_norms cimport LAYER, LOG_SOFTMAX, RMS, SOFTMAX, has_epilogue, normalise_lanes

cdef enum:
    STRIP = 4096  # elements, which stay in L1
    NARROWEST = 64  # columns; memory serves shorter runs slowly


cdef struct ColumnNorm:
    Int kind
    double epsilon
    const char* x
    Int itemsize  # of `x`, which may hold 16-bit floats
    Int is_bfloat16
    Int matrix_stride
    Int row_stride
    Int matrices
    Int rows
    Int columns
    PostOps post
    # Derived:
    Int strips  # of a matrix
    Int tasks


cdef struct Strip:
    Int matrix
    Int column
    Int width
    Int ahead  # to the next strip, if there is one
    vf* lanes  # for each vector of columns, all its rows


cdef inline void read_strip(ColumnNorm n, Strip strip) noexcept nogil:
    cdef const char* x = n.x + (strip.matrix * n.matrix_stride + strip.column) * n.itemsize
    cdef vf* target
    cdef Int row, at, plain = 0 if n.itemsize == 2 else strip.width - strip.width % LANES
    for row in range(n.rows):
        target = strip.lanes + row
        for at from 0 <= at < plain by LANES:
            prefetch(<const float*>x + strip.ahead + at)
            target[0] = load(<const float*>x + at)
            target += n.rows | 1
        for at from plain <= at < strip.width by LANES:
            if n.itemsize == 2:
                target[0] = load_narrow(<const uint16_t*>x + at, strip.width - at, n.is_bfloat16)
            else:
                target[0] = load_upto(<const float*>x + at, strip.width - at)
            target += n.rows | 1
        x += n.row_stride * n.itemsize


cdef inline void normalise_strip(const ColumnNorm* n, Int kind, Strip strip) noexcept nogil:
    cdef Int vector
    for vector in range(ceil_div(strip.width, LANES)):
        normalise_lanes(kind, n.epsilon, strip.lanes + vector * (n.rows | 1), n.rows)


cdef inline void write_strip(ColumnNorm n, Strip strip, float* out, Int stride) noexcept nogil:
    cdef const vf* source
    cdef vf value
    cdef Int row, at, plain = 0 if has_epilogue(&n.post) else strip.width - strip.width % LANES
    for row in range(n.rows):
        source = strip.lanes + row
        for at from 0 <= at < plain by LANES:
            prefetch(out + strip.ahead + at)
            store(out + at, source[0])
            source += n.rows | 1
        for at from plain <= at < strip.width by LANES:
            value = apply_epilogue(&n.post, source[0], strip.matrix * n.rows + row, strip.column + at, strip.width - at)
            store_upto(out + at, value, strip.width - at)
            source += n.rows | 1
        out += stride


cdef inline Int strip_vectors(const ColumnNorm* n) noexcept nogil:
    return ceil_div(ceil_div(n.columns, LANES), n.strips) * (n.rows | 1)


cdef void normalise_columns(const ColumnNorm* n, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, row, vectors = ceil_div(n.columns, LANES), units = n.matrices * n.strips
    cdef Strip strip
    strip.lanes = <vf*>worker.scratch
    cdef float* staged = <float*>(strip.lanes + strip_vectors(n))
    for unit in range(share(units, index, n.tasks), share(units, index + 1, n.tasks)):
        strip.matrix = unit // n.strips
        strip.column = share(vectors, unit % n.strips, n.strips) * LANES
        strip.width = min(share(vectors, unit % n.strips + 1, n.strips) * LANES, n.columns) - strip.column
        strip.ahead = min(strip.width, n.columns - strip.column - strip.width)
        read_strip(n[0], strip)
        if n.kind == SOFTMAX:  # as a constant, the kind leaves no branches in the loops
            normalise_strip(n, SOFTMAX, strip)
        elif n.kind == LOG_SOFTMAX:
            normalise_strip(n, LOG_SOFTMAX, strip)
        else:
            normalise_strip(n, LAYER if n.kind == LAYER else RMS, strip)
        row = strip.matrix * n.rows
        if n.post.chain:
            write_strip(n[0], strip, staged, strip.width)
            run_chain(n.post.chain, staged, strip.width, row, n.rows, strip.column, strip.width)
        else:
            write_strip(n[0], strip, n.post.out + row * n.post.out_stride + strip.column, n.post.out_stride)


cdef void prepare_column_norm(ColumnNorm* n, Launch* launch) noexcept nogil:
    if n.rows == 0 or n.columns == 0:
        return
    n.strips = ceil_div(n.columns, max(STRIP // n.rows // LANES * LANES, <Int>NARROWEST))
    launch.task = <Task>normalise_columns
    launch.tasks = n.tasks = task_count(launch, n.matrices * n.strips, 14 * strip_vectors(n))
    launch.scratch = strip_vectors(n) * sizeof(vf) * (2 if n.post.chain else 1)


KERNELS = {"ColumnNorm": <size_t>prepare_column_norm}
