"""Products on AMX, which multiplies only bfloat16 and int8. Wider numbers are cut into slices.

A float32 is exactly the sum of three bfloat16, each 2**-8 of the one before. So weights that are bfloat16 need
three products for float32's accuracy, and those that are float16 need five. An int16 is two bytes: four products.

A's rows are sliced once for all panels (pack_a.pyx). B keeps its usual format, so it is no larger and serves a
few rows as well. It is sliced into L1, a layer at a time.
"""
from libc.stdint cimport uint16_t
from libc.string cimport memset

from ..runtime.kernel cimport CACHE_LINE, ceil_div
from ..simd.simd cimport LANES, add32, load, load_bfloat16, load_float16, prefetch, splat, to_float, zeros
from .amx_tile cimport (
    HAS_AMX, SIDE, add_shorts, add_with_columns, add_with_rows, clear_sums, load_columns, load_sums, matrices_begin,
    store_short_sums, store_sums,
)
from .macrokernel cimport attach_epilogue
from .microkernel cimport FLOATS, PANEL, VECTORS, Tile, run_microkernel
from .pack_b cimport BFLOAT16, FLOAT16, HEADER_BYTES, INT16, Panels, block_depth, word_bytes, words_in

cdef enum:
    STEP = 2 * SIDE  # words of A or B, whose slices AMX takes at once
    ROW_SLICE = SIDE * SIDE  # words in one slice of one step
    COLUMN_SLICE = SIDE * PANEL
    LAYER_SLICES = 12  # 24 KiB, half of L1. A block of int16 just fits.


cdef struct Layer:  # some steps of one block of B
    const char* packed
    Int block
    Int first_step
    Int steps
    Int words  # of the whole block
    Int slices
    float* sliced
    Int is_first
    Int is_last
    const char* ahead
    Int ahead_lines  # to fetch in each step


cdef inline vf load_words(const char* packed, Int word, Int j) noexcept nogil:
    return load(<const float*>(packed + HEADER_BYTES) + word * PANEL + j * LANES)


cdef inline vf load_row(const char* packed, Int storage, Int k, Int j) noexcept nogil:
    """Vector `j` of row `k` of a block of narrow floats."""
    cdef const uint16_t* source = <const uint16_t*>packed + k * PANEL + j * LANES
    return load_bfloat16(source) if storage == BFLOAT16 else load_float16(source)


cdef inline void slice_step(const Layer* layer, Int step, Int storage, int slices, bint is_whole) noexcept nogil:
    cdef const char* packed = layer.packed
    cdef float* target = layer.sliced + step * slices * COLUMN_SLICE
    cdef Int k, j, half, word, start = (layer.first_step + step) * STEP, words = layer.words
    cdef vf pair[2]
    for k in range(SIDE):
        for j in range(VECTORS):
            for half in range(2):
                word, pair[half] = start + half * SIDE + k, zeros()
                if is_whole or word < words:
                    pair[half] = load_words(packed, word, j) if storage == INT16 else load_row(packed, storage, word, j)
            if storage == INT16:
                store_short_slices(target + k * PANEL + j * LANES, COLUMN_SLICE, pair[0], pair[1])
            else:
                store_float_slices(target + k * PANEL + j * LANES, COLUMN_SLICE, pair[0], pair[1], slices)


cdef inline void slice_steps(const Layer* layer, Int storage, int slices) noexcept nogil:
    cdef Int step, whole = min(layer.steps, layer.words // STEP - layer.first_step)
    for step in range(whole):
        slice_step(layer, step, storage, slices, True)
    if whole < layer.steps:
        slice_step(layer, whole, storage, slices, False)


cdef void slice_layer(const Layer* layer, Int storage) noexcept nogil:
    if storage == BFLOAT16:
        slice_steps(layer, BFLOAT16, 1)
    elif storage == FLOAT16:
        slice_steps(layer, FLOAT16, 2)
    else:
        slice_steps(layer, INT16, 2)


cdef inline const float* rows_at(const Product* p, const Layer* layer, Int row) noexcept nogil:
    return p.a.data + layer.block * p.a.block_stride + row * p.a.stride


cdef inline void fetch_ahead(Layer* layer) noexcept nogil:
    cdef const char* line = layer.ahead
    layer.ahead += layer.ahead_lines * CACHE_LINE
    while line < layer.ahead:
        prefetch(line)
        line += CACHE_LINE


cdef inline void floats_tile(
    const Product* p, Layer* layer, Int row, float* out, Int out_stride, bint tall
) noexcept nogil:
    """Each product changes only one operand. That of the last slices of both is too small to count."""
    cdef const float* a = rows_at(p, layer, row) + layer.first_step * FLOAT_SLICES * ROW_SLICE
    cdef const float* b = layer.sliced
    cdef Int _, i, lower = SIDE * p.a.stride
    if layer.is_first:
        clear_sums()
    else:
        load_sums(p.spare + row * PANEL, PANEL, tall)
    for _ in range(layer.steps):
        load_columns(b)
        for i in range(FLOAT_SLICES - 1, -1, -1):
            add_with_rows(a + i * ROW_SLICE, lower, tall)
        if layer.slices == 2:
            add_with_columns(b + COLUMN_SLICE, tall)
            add_with_rows(a + ROW_SLICE, lower, tall)
        fetch_ahead(layer)
        a, b = a + FLOAT_SLICES * ROW_SLICE, b + layer.slices * COLUMN_SLICE
    store_sums(out, out_stride, tall)


cdef inline void shorts_tile(const Product* p, Layer* layer, Int row, float* out, Int out_stride) noexcept nogil:
    """The sums wrap to just what the ordinary microkernel's would be."""
    cdef vi parts[VECTORS][3][SIDE]
    cdef const float* a = rows_at(p, layer, row) + 2 * layer.first_step * ROW_SLICE
    cdef const float* a_scales = p.a.scales + layer.block * p.a.capacity + row
    cdef const float* earlier = NULL if layer.is_first else p.spare + row * PANEL
    cdef Int i, j, step, vectors = ceil_div(p.columns, LANES)
    cdef vf x, b_scales
    for j in range(vectors):
        clear_sums()
        for step in range(layer.steps):
            add_shorts(a + 2 * step * ROW_SLICE, layer.sliced + 2 * step * COLUMN_SLICE + j * LANES)
            fetch_ahead(layer)
        store_short_sums(<float*>parts[j])
    for j in range(vectors):
        b_scales = load(<const float*>layer.packed + j * LANES)
        for i in range(SIDE):
            x = to_float(add32(shift_left(add32(shift_left(parts[j][0][i], 8), parts[j][1][i]), 8), parts[j][2][i]))
            x = x * b_scales * splat(a_scales[i])
            store(out + i * out_stride + j * LANES, x + load(earlier + i * PANEL + j * LANES) if earlier else x)


cdef void add_layer(const Product* p, Layer* layer, Tile* epilogue) noexcept nogil:
    cdef Int row = 0, count = p.a.count, end, out_stride
    cdef bint tall, is_done
    cdef float* out
    while row < count:
        tall = p.b.storage != INT16 and row + SIDE < count
        end = row + (2 * SIDE if tall else SIDE)
        is_done = layer.is_last and not p.post and p.columns == PANEL and end <= count
        out_stride = p.out_stride if is_done else PANEL
        out = (p.out if is_done else p.spare) + row * out_stride
        if p.b.storage == INT16:
            shorts_tile(p, layer, row, out, out_stride)
        else:
            floats_tile(p, layer, row, out, out_stride, tall)
        if layer.is_last and not is_done:  # the ordinary microkernel has the epilogue, and needs no words to multiply
            run_microkernel(epilogue, FLOATS, row, min(end, count))
        row = end


cdef void multiply_in_slices(const Product* p, bint has_sums) noexcept nogil:
    """`has_sums` says whether `spare` holds sums to start from."""
    cdef vf sliced[LAYER_SLICES * SIDE * VECTORS]
    cdef const Panels* b = p.b
    cdef Int block, steps, step_bytes = STEP * word_bytes(b)
    cdef Int passes = 2 * ceil_div(p.a.count, SIDE) if b.storage == INT16 else ceil_div(p.a.count, 2 * SIDE)
    cdef Tile epilogue
    cdef Layer layer
    if not HAS_AMX:
        return
    matrices_begin()
    memset(&epilogue, 0, sizeof(epilogue))
    epilogue.columns, epilogue.sums, epilogue.out, epilogue.out_stride = p.columns, p.spare, p.out, p.out_stride
    if p.post:
        attach_epilogue(&epilogue, p)
    layer.sliced, layer.slices = <float*>sliced, 1 if b.storage == BFLOAT16 else 2
    layer.ahead_lines = ceil_div(step_bytes // CACHE_LINE + 1, passes) if p.cold else 0
    for block in range(b.blocks):
        layer.block = block
        layer.packed, layer.words = p.panel + layer.block * b.block_bytes, words_in(b, block_depth(b, layer.block))
        layer.first_step, steps = 0, ceil_div(layer.words, STEP)
        while layer.first_step < steps:
            layer.steps = min(steps - layer.first_step, LAYER_SLICES // layer.slices)
            layer.is_first = layer.block == 0 and layer.first_step == 0 and not has_sums
            layer.is_last = layer.block == b.blocks - 1 and layer.first_step + layer.steps == steps
            layer.ahead = layer.packed + (layer.first_step + layer.steps) * step_bytes
            slice_layer(&layer, b.storage)
            add_layer(p, &layer, &epilogue)
            layer.first_step += layer.steps


has_amx = HAS_AMX
