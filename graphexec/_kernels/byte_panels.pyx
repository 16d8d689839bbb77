"""Packs matrices of bytes into panels of int8 for the byte tile, once for weights and in every run for others.

Without an instruction for dot8, the cheap way to multiply bytes sums them in int16, which can overflow. But the weights
show where it cannot: if those that meet in an int16 are so small that both the positive and the negative ones total at
most 128, any uint8 will do. So packing finds couples of words that may share a sum. Most words of a trained layer find
a partner, and take half the time of the rest, which are widened.
"""
from libc.stdint cimport int8_t, uint8_t, uint32_t
from libc.string cimport memset

from .copy cimport Matrix, copy_matrix
from .kernel cimport Launch, Task, Worker, offset_of, share, task_count
from .simd cimport (
    HAS_BYTE_DOTS, LANES, add16, any_lane, as_bits, byte_pairs, dot8, from_bits, is_less, load, shift_right, splat,
    splat_int, store, subtract16, to_float, vi,
)
from .tile cimport VECTORS

cdef enum:
    MOST_WAITING = 32  # words without a partner


cdef struct Totals:  # of the weights that meet in each int16
    vi positive
    vi negative  # as sizes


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


cdef inline Totals totals_of(vi weights) noexcept nogil:
    cdef vi ones = splat_int(0x01010101), signs = shift_right(weights, 7) & ones
    cdef Totals totals
    totals.positive = byte_pairs(signs ^ ones, weights)
    totals.negative = subtract16(splat_int(0), byte_pairs(signs, weights))
    return totals


cdef inline bint may_overflow(vi positive, vi negative) noexcept nogil:
    cdef vi slack = splat_int(0x007f007f), carries = splat_int(0x7f007f00)
    return any_lane(is_less(splat(0), to_float((add16(positive, slack) | add16(negative, slack)) & carries)))


cdef void couple_words(const float* weights, Int words, int32_t* order) noexcept nogil:
    """Each takes the first waiting word that suits it. Those that find none fill the order from its end."""
    cdef Totals totals[MOST_WAITING]
    cdef int32_t waiting[MOST_WAITING]
    cdef Int word, i, count = 0, front = 0, back = words
    cdef Totals own
    for word in range(words):
        own = totals_of(as_bits(load(weights + word * PANEL)))
        if may_overflow(own.positive, own.negative):
            back -= 1
            order[back] = word
            continue
        for i in range(count):
            if not may_overflow(add16(own.positive, totals[i].positive), add16(own.negative, totals[i].negative)):
                order[front], order[front + 1] = waiting[i], word
                front, count = front + 2, count - 1
                waiting[i], totals[i] = waiting[count], totals[count]
                break
        else:
            if count < MOST_WAITING:
                i, count = count, count + 1
            else:
                i, back = word % MOST_WAITING, back - 1
                order[back] = waiting[i]
            waiting[i], totals[i] = word, own
    for i in range(count):
        order[front + i] = waiting[i]
    order[words] = front


cdef Int byte_panel_bytes(Int depth) noexcept nogil:
    cdef Int words = byte_words(depth)
    return sizeof(PanelHeader) + 4 * PANEL * (words + (0 if HAS_BYTE_DOTS else ceil_div(1 + words, LANES)))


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
        if not HAS_BYTE_DOTS:
            couple_words(words + j * LANES, byte_words(p.depth), order_of(header, byte_words(p.depth), j))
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
HAS_ORDERS = not HAS_BYTE_DOTS
