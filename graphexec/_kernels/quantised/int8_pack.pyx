"""Packs int8 and uint8 matrices into panels for the int8 microkernel, once for constants and at each use for others.

Without an instruction for dot8, the cheap way to multiply bytes sums them in int16, which can overflow. But the weights
show where it cannot: if those that meet in an int16 are so small that both the positive and the negative ones total at
most 128, any uint8 will do. So packing finds couples of words that may share a sum. Most words of a trained layer find
a partner, and take half the time of the rest, which are widened.
"""
from libc.stdint cimport int8_t, uint32_t
from libc.string cimport memset

from ..elementwise.copy cimport Matrix, copy_matrix
from ..gemm.microkernel cimport VECTORS
from ..runtime.kernel cimport Launch, Task, Unrolled, Worker, share, task_count
from ..simd.simd cimport (
    HAS_INT8_DOTS, LANES, add16, add32, any_lane, byte_pairs, is_less, load_bytes_upto, shift_left, shift_right,
    small_dot8, splat, splat_int, subtract16, to_float, vi,
)

cdef enum:
    MOST_WAITING = 32  # words without a partner
    ROWS_TO_REPAY_COUPLING = 32


cdef struct Totals:  # of the weights that meet in each int16
    vi positive
    vi negative  # as sizes


cdef struct PackInt8:
    PlainInt8 plain
    char* packed
    # Derived:
    Int panels
    Int tasks


cdef inline void interleave_rows(const uint8_t* source, Int stride, Int columns, vi* target) noexcept nogil:
    cdef Unrolled i, j
    cdef vi word
    for j in range(VECTORS):
        word = splat_int(0)
        for i in range(4 if j * LANES < columns else 0):
            word |= shift_left(load_bytes_upto(source + i * stride + j * LANES, columns - j * LANES), 8 * i)
        target[j] = word


cdef void arrange_rows(const PlainInt8* p, const uint8_t* source, Int columns, char* words) noexcept nogil:
    """The whole words of some panels. They take turns, since a row of one is less than a cache line."""
    cdef Int _, panel, stride = p.row_stride, panel_bytes = int8_panel_bytes(p.depth), whole = columns // PANEL
    for _ in range(p.depth // 4):
        for panel in range(whole):
            interleave_rows(source + panel * PANEL, stride, PANEL, <vi*>(words + panel * panel_bytes))
        if columns % PANEL:
            interleave_rows(source + whole * PANEL, stride, columns % PANEL, <vi*>(words + whole * panel_bytes))
        source, words = source + 4 * stride, words + 4 * PANEL


cdef void arrange(const PlainInt8* p, const uint8_t* source, Int columns, char* words) noexcept nogil:
    """What `arrange_rows` has not done of a panel."""
    cdef Int k, j, whole = p.depth // 4 if p.column_stride == 1 or p.row_stride == 1 else 0
    cdef Int filled = whole if columns == PANEL or p.row_stride != 1 else 0
    cdef Matrix target = Matrix(words, 4 * PANEL, 4), quadruples = Matrix(<char*>source, 4, p.column_stride)
    memset(words + 4 * PANEL * filled, p.flip, 4 * PANEL * (int8_words(p.depth) - filled))
    if p.row_stride == 1:
        copy_matrix(&target, &quadruples, whole, columns, 4)
    for k in range(4 * whole, p.depth):
        for j in range(columns):
            words[4 * (k // 4 * PANEL + j) + k % 4] = source[k * p.row_stride + j * p.column_stride]


cdef void sum_columns(PanelHeader* header, Int words, uint32_t flip) noexcept nogil:
    """Makes the weights int8 on the way."""
    cdef vi* b = <vi*>(header + 1)
    cdef vi sums[VECTORS]
    cdef Int _
    cdef Unrolled j
    for j in range(VECTORS):
        sums[j] = splat_int(0)
    for _ in range(words):
        for j in range(VECTORS):
            if flip:
                b[j] = b[j] ^ splat_int(flip * 0x01010101)
            sums[j] = add32(sums[j], small_dot8(splat_int(0x01010101), b[j], splat_int(0)))
        b += VECTORS
    for j in range(VECTORS):
        (<vi*>header.sums)[j] = sums[j]


cdef inline Totals totals_of(vi weights) noexcept nogil:
    cdef vi ones = splat_int(0x01010101), signs = shift_right(weights, 7) & ones
    cdef Totals totals
    totals.positive = byte_pairs(signs ^ ones, weights)
    totals.negative = subtract16(splat_int(0), byte_pairs(signs, weights))
    return totals


cdef inline bint may_overflow(vi positive, vi negative) noexcept nogil:
    cdef vi slack = splat_int(0x007f007f), carries = splat_int(0x7f007f00)
    return any_lane(is_less(splat(0), to_float((add16(positive, slack) | add16(negative, slack)) & carries)))


cdef void couple_words(const vi* weights, Int words, bint is_worthwhile, int32_t* order) noexcept nogil:
    """Each takes the first waiting word that suits it. Those that find none fill the order from its end."""
    cdef Totals totals[MOST_WAITING]
    cdef int32_t waiting[MOST_WAITING]
    cdef Int word, i, count = 0, front = 0, back = words
    cdef Totals own
    for word in range(words):
        own = totals_of(weights[word * VECTORS])
        if not is_worthwhile or may_overflow(own.positive, own.negative):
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


cdef Int int8_panel_bytes(Int depth) noexcept nogil:
    cdef Int words = int8_words(depth)
    return sizeof(PanelHeader) + 4 * PANEL * (words + (0 if HAS_INT8_DOTS else ceil_div(1 + words, LANES)))


cdef void note_zeros(const PlainInt8* p, Int matrix, Int column, PanelHeader* header) noexcept nogil:
    """Completes a header that has the plain sums of its columns."""
    cdef const uint8_t* zeros = p.zeros + (matrix % p.groups * p.columns + column) * p.zero_stride
    cdef Int j
    for j in range(PANEL):
        header.zeros[j] = <int8_t>(zeros[j * p.zero_stride] ^ p.flip) if column + j < p.columns else 0
        header.sums[j] = header.sums[j] - p.depth * header.zeros[j]


cdef void complete_panel(const PlainInt8* p, Int matrix, Int column, Int rows, PanelHeader* header) noexcept nogil:
    cdef Int j, columns = min(p.columns - column, <Int>PANEL), words = int8_words(p.depth)
    arrange(p, plain_column(p, matrix, column), columns, <char*>(header + 1))
    sum_columns(header, words, p.flip)
    note_zeros(p, matrix, column, header)
    for j in range(0 if HAS_INT8_DOTS else VECTORS):
        couple_words(<const vi*>(header + 1) + j, words, rows >= ROWS_TO_REPAY_COUPLING, order_of(header, words, j))


cdef void pack_int8_panels(
    const PlainInt8* p, Int matrix, Int column, Int count, Int rows, char* packed
) noexcept nogil:
    """`rows` is how many will be multiplied by them."""
    cdef Int panel, columns = min(p.columns - column, count * PANEL)
    if p.column_stride == 1 and p.row_stride != 1:
        arrange_rows(p, plain_column(p, matrix, column), columns, packed + sizeof(PanelHeader))
    for panel in range(count):
        complete_panel(p, matrix, column + panel * PANEL, rows, <PanelHeader*>packed)
        packed += int8_panel_bytes(p.depth)


cdef void pack_int8_part(const PackInt8* p, Int index, Worker* worker) noexcept nogil:
    cdef Int slot, slots = p.plain.matrices * p.panels
    cdef char* packed
    for slot in range(share(slots, index, p.tasks), share(slots, index + 1, p.tasks)):
        packed = p.packed + slot * int8_panel_bytes(p.plain.depth)
        pack_int8_panels(&p.plain, slot // p.panels, slot % p.panels * PANEL, 1, ROWS_TO_REPAY_COUPLING, packed)


cdef void prepare_pack_int8(PackInt8* p, Launch* launch) noexcept nogil:
    p.panels = ceil_div(p.plain.columns, PANEL)
    launch.task = <Task>pack_int8_part
    launch.tasks = p.tasks = task_count(launch, p.plain.matrices * p.panels, 100 + 4 * p.plain.depth)


KERNELS = {"PackInt8": <size_t>prepare_pack_int8}
HEADER_WORDS = sizeof(PanelHeader) // (4 * PANEL)
HAS_ORDERS = not HAS_INT8_DOTS
