"""Packs matrices of bytes into panels of int8 for the byte tile, once for weights and in every run for others."""
from libc.stdint cimport int8_t, uint8_t, uint32_t
from libc.string cimport memset

from .copy cimport Matrix, copy_matrix
from .kernel cimport Launch, Task, Worker, offset_of, share, task_count
from .simd cimport LANES, as_bits, dot8, from_bits, load, splat_int, store, vi
from .tile cimport VECTORS


cdef struct PackBytes:
    const uint8_t* plain
    Int batch_rank
    Int* batch_shape
    Int* batch_strides
    Int matrices
    Int row_stride
    Int column_stride
    Int depth
    Int columns
    Int flip  # 128 for uint8, else 0
    const uint8_t* zeros
    Int zero_stride  # 1 if each column of each group has its own, else 0
    Int groups  # 1 if the matrices share their zero points
    char* packed
    # Derived:
    Int panels
    Int tasks


cdef void interleave_rows(const uint8_t* source, Int stride, Int words, uint32_t* target) noexcept nogil:
    """A whole panel whose rows are contiguous. The compiler turns this into shuffles."""
    cdef Int _, j
    for _ in range(words):
        for j in range(PANEL):
            target[j] = source[j] | source[stride + j] << 8 | source[2 * stride + j] << 16
            target[j] |= <uint32_t>source[3 * stride + j] << 24
        source, target = source + 4 * stride, target + PANEL


cdef void arrange(const PackBytes* p, const uint8_t* source, Int columns, char* words) noexcept nogil:
    cdef Int k, j, whole = p.depth // 4
    cdef Matrix target = Matrix(words, 4 * PANEL, 4), quadruples = Matrix(<char*>source, 4, p.column_stride)
    memset(words, p.flip, 4 * PANEL * byte_words(p.depth))
    if p.row_stride == 1:
        copy_matrix(&target, &quadruples, whole, columns, 4)
    elif p.column_stride == 1 and columns == PANEL:
        interleave_rows(source, p.row_stride, whole, <uint32_t*>words)
    else:
        whole = 0
    for k in range(4 * whole, p.depth):
        for j in range(columns):
            words[4 * (k // 4 * PANEL + j) + k % 4] = source[k * p.row_stride + j * p.column_stride]


cdef void pack_byte_panel(const PackBytes* p, Int matrix, Int column, PanelHeader* header) noexcept nogil:
    cdef Int j, word, columns = min(p.columns - column, <Int>PANEL)
    cdef const uint8_t* source = p.plain + offset_of(matrix, p.batch_rank, p.batch_shape, p.batch_strides)
    cdef const uint8_t* zeros = p.zeros + (matrix % p.groups * p.columns + column) * p.zero_stride
    cdef float* words = <float*>(header + 1)
    cdef vi weights, sums
    arrange(p, source + column * p.column_stride, columns, <char*>words)
    for j in range(VECTORS):
        sums = splat_int(0)
        for word in range(byte_words(p.depth)):
            weights = as_bits(load(words + word * PANEL + j * LANES)) ^ splat_int(<uint32_t>p.flip * 0x01010101)
            store(words + word * PANEL + j * LANES, from_bits(weights))
            sums = dot8(splat_int(0x01010101), weights, sums)
        store(<float*>header.sums + j * LANES, from_bits(sums))
    for j in range(PANEL):
        header.zeros[j] = <int8_t>(zeros[j * p.zero_stride] ^ p.flip) if j < columns else 0
        header.sums[j] = header.sums[j] - p.depth * header.zeros[j]


cdef void pack_bytes_part(const PackBytes* p, Int index, Worker* worker) noexcept nogil:
    cdef Int slot, slots = p.matrices * p.panels
    for slot in range(share(slots, index, p.tasks), share(slots, index + 1, p.tasks)):
        pack_byte_panel(
            p, slot // p.panels, slot % p.panels * PANEL, <PanelHeader*>(p.packed + slot * byte_panel_bytes(p.depth))
        )


cdef void prepare_pack_bytes(PackBytes* p, Launch* launch) noexcept nogil:
    p.panels = ceil_div(p.columns, PANEL)
    launch.task = <Task>pack_bytes_part
    launch.tasks = p.tasks = task_count(launch, p.matrices * p.panels, 100 + 4 * p.depth)


KERNELS = {"PackBytes": <size_t>prepare_pack_bytes}
HEADER_WORDS = sizeof(PanelHeader) // (4 * PANEL)
