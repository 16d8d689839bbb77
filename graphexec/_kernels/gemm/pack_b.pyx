"""Packs B into panels of PANEL columns, each cut along its depth into blocks that the microkernel reads in one sweep.

In a scaled block every column has been brought to a standard norm: about 1 for floats, by a power of two, so
that nothing is lost and the pair trick adds like to like; and as large as cannot overflow for int16.
"""
from libc.math cimport INFINITY
from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..elementwise.copy cimport Matrix, copy_matrix
from ..runtime.kernel cimport Launch, Task, Worker, share, task_count
from ..simd.simd cimport (
    LANES, any_lane, as_bits, choose, dot16, from_bits, is_equal, is_less, is_unequal, larger, load, load_bfloat16,
    load_float16, madd, round_to_int, shift_left, shift_right, splat, splat_int, store, store_float16,
    store_low_halves, subtract32, to_float, vf, vi, zeros,
)
from ..simd.vmath cimport abs, power_of_two_below, with_sign_of
from .microkernel cimport CHUNK, VECTORS, paired_chunks
from .spread cimport PAIRING, TRANSFORMING, column_norms, spread_for_panel

cdef enum:
    FLOAT_BLOCK = 768  # long enough to hide a tile's set-up, and short enough to keep its rounding errors small
    SHORT_BLOCK = 384  # int16's error grows with the square root of this
    BLOCK_MULTIPLE = 96  # whole chunks


cdef void lay_out(Panels* b, Int longest_block) noexcept nogil:
    b.blocks = max(ceil_div(b.depth, longest_block), 1)
    b.block = b.depth if b.blocks == 1 else round_up(ceil_div(b.depth, b.blocks), BLOCK_MULTIPLE)
    b.blocks = ceil_div(b.depth, b.block) if b.depth else 1
    b.block_bytes = stored_bytes(b, b.block)
    b.panel_bytes = (b.blocks - 1) * b.block_bytes + stored_bytes(b, block_depth(b, b.blocks - 1))
    b.panels = ceil_div(b.columns, PANEL)


cdef void lay_out_weights(Panels* b) noexcept nogil:
    lay_out(b, SHORT_BLOCK if b.storage == INT16 else FLOAT_BLOCK)


cdef inline Int stored_bytes(const Panels* b, Int depth) noexcept nogil:
    return words_in(b, depth) * word_bytes(b) + (HEADER_BYTES if b.scaled else 0)


cdef inline vf column_scales(const Panels* b, vf norms, vf peak) noexcept nogil:
    """What to divide each of LANES columns by."""
    cdef vf scale = power_of_two_below(norms)
    if b.storage == INT16:
        scale = larger(norms / splat(SHORT_NORM - 20), peak / splat(SHORT_PEAK))  # the margin is for `to_short`
    return choose(is_equal(peak, zeros()), zeros(), scale)


cdef inline vf reciprocal_or_zero(vf scale) noexcept nogil:
    return choose(is_equal(scale, zeros()), zeros(), splat(1) / scale)


cdef inline vi to_short(vf x) noexcept nogil:
    """No weight rounds to zero, which would turn an infinite input into NaN."""
    return round_to_int(choose(is_equal(x, zeros()), x, with_sign_of(larger(abs(x), splat(1)), x)))


cdef void quantise_columns(const float* column, Int words, vf shrink, float* target) noexcept nogil:
    cdef vi low, high
    cdef Int word
    for word in range(words):
        low = to_short(load(column + 2 * word * PANEL) * shrink)
        high = to_short(load(column + (2 * word + 1) * PANEL) * shrink)
        store(target + word * PANEL, from_bits(low & splat_int(0xffff) | shift_left(high, 16)))


cdef inline vf pair_terms(const float* column, Int words, vf shrink, bint shorts) noexcept nogil:
    cdef vf first, second, products = zeros()
    cdef Int chunk, word
    for chunk in range(paired_chunks(words, shorts)):
        for word in range(chunk * CHUNK, chunk * CHUNK + LANES):
            first, second = load(column + word * PANEL), load(column + (word + LANES) * PANEL)
            products = dot16(first, second, products) if shorts else madd(first * shrink, second * shrink, products)
    return from_bits(subtract32(splat_int(0), as_bits(products))) if shorts else zeros() - products


cdef inline vf load_stored(const Panels* b, const char* data, Int element) noexcept nogil:
    if b.storage == BFLOAT16:
        return load_bfloat16(<const uint16_t*>data + element)
    if b.storage == FLOAT16:
        return load_float16(<const uint16_t*>data + element)
    return load(<const float*>data + element)


cdef bint narrow(const Panels* b, const float* source, Int words, char* target) noexcept nogil:
    """False if that loses anything, or meets Inf, which AMX would multiply by zero slices."""
    cdef Int i
    for i in range(words * VECTORS):
        if b.storage == BFLOAT16:
            store_low_halves(<uint16_t*>target + i * LANES, shift_right(as_bits(load(source + i * LANES)), 16))
        else:
            store_float16(<uint16_t*>target + i * LANES, load(source + i * LANES))
        if any_lane(is_unequal(load_stored(b, target, i * LANES) - load(source + i * LANES), zeros())):
            return False
    return True


cdef bint encode_block(const Panels* b, const float* block, Int depth, char* target) noexcept nogil:
    cdef float* header = <float*>target
    cdef float* data = <float*>(target + (HEADER_BYTES if b.scaled else 0))
    cdef Int j, k, words = words_in(b, depth)
    cdef vf x, norms, peak, scale, shrink
    for j in range(VECTORS if b.scaled else 0):
        norms = column_norms(block + j * LANES, depth, &peak)
        if any_lane(is_unequal(norms, norms)) or any_lane(is_less(splat(1e18), peak)):
            return False
        scale = column_scales(b, norms, peak)
        store(header + j * LANES, scale)
        shrink = reciprocal_or_zero(scale)
        if b.storage == INT16:
            quantise_columns(block + j * LANES, words, shrink, data + j * LANES)
            store(header + PANEL + j * LANES, pair_terms(data + j * LANES, words, shrink, True))
            continue
        store(header + PANEL + j * LANES, pair_terms(block + j * LANES, words, shrink, False))
        for k in range(words if b.storage == FLOAT32 else 0):
            x = load(block + k * PANEL + j * LANES)
            store(data + k * PANEL + j * LANES, x * shrink)
            if any_lane(is_unequal(x * shrink * scale, x)):  # it underflowed, and the panels may become the only copy
                return False
    return b.storage == FLOAT32 or b.storage == INT16 or narrow(b, block, words, <char*>data)


cdef void scale_by_balance(const Panels* b, Int block, float* floats, bint divide) noexcept nogil:
    cdef Int k, j
    cdef float factor
    for k in range(block_depth(b, block) if b.storage == INT16 and b.balance else 0):
        factor = 1 / b.balance[block * b.block + k] if divide else b.balance[block * b.block + k]
        for j in range(VECTORS):
            store(floats + k * PANEL + j * LANES, load(floats + k * PANEL + j * LANES) * splat(factor))


cdef float pack_and_judge(
    const Panels* b, Int panel, char* target, const float* source, Int row_stride, Int column_stride, float* spare,
    bint judges
) noexcept nogil:
    """The spread that the pair trick needs, if asked; infinity if the values do not suit the format."""
    cdef const float* sizes
    cdef float needed, most = 0
    cdef Int block, depth, columns = min(b.columns - panel * PANEL, <Int>PANEL)
    cdef bint as_is = b.storage == FLOAT32 and not b.scaled
    cdef Matrix floats, original
    for block in range(b.blocks):
        depth = block_depth(b, block)
        floats = Matrix(<char*>(<float*>target if as_is else spare), 4 * PANEL, 4)
        original = Matrix(
            <char*>(source + block * b.block * row_stride + panel * PANEL * column_stride), 4 * row_stride,
            4 * column_stride
        )
        if columns < PANEL:
            memset(floats.data, 0, depth * PANEL * 4)
        copy_matrix(&floats, &original, depth, columns, 4)
        if judges:
            sizes = b.sizes + block * b.block if b.sizes else NULL
            needed = (<float*>target)[SPREAD_AT] = spread_for_panel(spare, depth, sizes, PAIRING)
            most = max(most, needed)
        if not as_is:
            memset(spare + depth * PANEL, 0, depth % 2 * PANEL * 4)
            scale_by_balance(b, block, spare, True)
            if not encode_block(b, spare, depth, target):
                return INFINITY
        target += b.block_bytes
    return most


cdef bint pack_panel(
    const Panels* b, Int panel, char* target, const float* source, Int row_stride, Int column_stride, float* spare
) noexcept nogil:
    """Pack one panel of the matrix at `source`. False if its values do not suit the format."""
    cdef bint judges = b.paired and b.storage != INT16
    return pack_and_judge(b, panel, target, source, row_stride, column_stride, spare, judges) < INFINITY


cdef void read_block(const Panels* b, const char* packed, Int block, float* target) noexcept nogil:
    """The values that a block stands for, as plain floats."""
    cdef const char* data = packed + (HEADER_BYTES if b.scaled else 0)
    cdef Int word, j, at
    cdef vf x, scale
    for word in range(words_in(b, block_depth(b, block))):
        for j in range(VECTORS):
            at = word * PANEL + j * LANES
            x = load_stored(b, data, at)
            if b.storage == INT16:  # each half is read at the top of the word, where it has its sign
                scale = load(<const float*>packed + j * LANES)
                at += word * PANEL
                store(target + at, to_float(shift_left(as_bits(x), 16)) * splat(1.0 / 65536) * scale)
                store(target + at + PANEL, to_float(as_bits(x) & splat_int(-65536)) * splat(1.0 / 65536) * scale)
            elif b.storage == FLOAT32 and b.scaled:
                store(target + at, x * load(<const float*>packed + j * LANES))
            else:
                store(target + at, x)
    scale_by_balance(b, block, target, False)


cdef void widen_scaled_block(const Panels* b, const char* packed, Int block, float* target) noexcept nogil:
    """A block of narrow floats, as a scaled float32 block would hold it."""
    cdef vf shrink[VECTORS]
    cdef Panels format = b[0]
    cdef Int word, j, at
    for j in range(VECTORS):
        shrink[j] = reciprocal_or_zero(load(<const float*>packed + j * LANES))
    for word in range(words_in(b, block_depth(b, block))):
        for j in range(VECTORS):
            at = word * PANEL + j * LANES
            store(target + at, load_stored(&format, packed + HEADER_BYTES, at) * shrink[j])


cdef struct Pack:  # a stack of matrices, to panels or back
    Panels b
    Int matrices
    float* plain
    Int matrix_stride
    Int row_stride
    Int column_stride
    Int interleaved  # whether the matrices' panels take turns, rather than each matrix's being together
    Int unpacks
    Int shortcut  # for which to judge the values
    float* spreads  # what each panel needs for it, or infinity if its values do not suit the format; may be NULL
    Int tasks


cdef void unpack_panel(const Pack* pack, Int panel, const char* packed, float* plain, float* spare) noexcept nogil:
    cdef const Panels* b = &pack.b
    cdef Matrix floats = Matrix(<char*>spare, 4 * PANEL, 4), target
    cdef Int block
    for block in range(b.blocks):
        read_block(b, packed + block * b.block_bytes, block, spare)
        target = Matrix(<char*>(plain + block * b.block * pack.row_stride + panel * PANEL), 4 * pack.row_stride, 4)
        copy_matrix(&target, &floats, block_depth(b, block), min(b.columns - panel * PANEL, <Int>PANEL), 4)


cdef void pack_part(const Pack* pack, Int index, Worker* worker) noexcept nogil:
    cdef Int slot, panel, slots = pack.matrices * pack.b.panels
    cdef char* packed
    cdef float* plain
    cdef float needed
    for slot in range(share(slots, index, pack.tasks), share(slots, index + 1, pack.tasks)):
        panel = slot // pack.matrices if pack.interleaved else slot % pack.b.panels
        plain = pack.plain + (slot % pack.matrices if pack.interleaved else slot // pack.b.panels) * pack.matrix_stride
        packed = pack.b.data + slot * pack.b.panel_bytes
        if pack.unpacks:
            unpack_panel(pack, panel, packed, plain, <float*>worker.scratch)
            continue
        needed = pack_and_judge(
            &pack.b, panel, packed, plain, pack.row_stride, pack.column_stride, <float*>worker.scratch,
            pack.shortcut == PAIRING,
        )
        if pack.shortcut == TRANSFORMING:  # the blocks of plain floats lie end to end
            needed = spread_for_panel(<float*>packed, pack.b.depth, NULL, TRANSFORMING)
        if pack.spreads:
            pack.spreads[slot] = needed
            if needed == INFINITY and pack.shortcut != TRANSFORMING:
                return


cdef void prepare_pack(Pack* pack, Launch* launch) noexcept nogil:
    lay_out_weights(&pack.b)
    launch.task, launch.scratch = <Task>pack_part, 4 * spare_floats(&pack.b)
    launch.tasks = pack.tasks = task_count(launch, pack.matrices * pack.b.panels, 16 * pack.b.depth)


def block_rows(Int storage, Int depth):
    cdef Panels b
    memset(&b, 0, sizeof(b))
    b.storage, b.depth = storage, depth
    lay_out_weights(&b)
    return b.block


def packed_bytes(Int storage, bint scaled, Int depth, Int columns):
    cdef Panels b
    b.storage, b.scaled, b.depth, b.columns = storage, scaled, depth, columns
    lay_out_weights(&b)
    return b.panels * b.panel_bytes


KERNELS = {"Pack": <size_t>prepare_pack}
PANEL_COLUMNS, VECTOR_LANES = PANEL, LANES
