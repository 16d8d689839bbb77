"""Attention as one kernel: scores, an online softmax and the weighted sum, a block of keys at a time in cache."""
from libc.math cimport INFINITY
from libc.string cimport memset

from ..elementwise.chain cimport PostOps
from ..gemm.macrokernel cimport Product, can_slice, multiply
from ..gemm.microkernel cimport PANEL
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport FLOAT32, INT16, Panels, lay_out, pack_panel, spare_floats
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.claim cimport claim_floats
from ..simd.simd cimport (
    LANES, choose, fill_floats, is_less, lane_maxima, lane_sums, larger, load, madd, prefetch, splat, store, vf, zeros,
)
from .attention_rows cimport (
    QUERY_BLOCK, Attention, QueryBlock, add_weighted_values, find_block, finish_row, load_features, mask_row,
    may_be_spoiled, query_row, query_scale, scale_row, weight_of,
)
from .flash_decoding cimport can_decode, prepare_decoding
from .heads cimport Heads

cdef enum:
    KEY_BLOCK = 384  # with QUERY_BLOCK, scores of about L1's size
    TOGETHER = 4
    SCORE_STRIDE = KEY_BLOCK + 16


cdef struct Workspace:  # the start of a worker's scratch
    QueryBlock block
    float peaks[QUERY_BLOCK]
    float totals[QUERY_BLOCK]
    Panels keys  # as they were really packed: values that are not finite need plain floats
    Panels values
    float* q
    float* scores
    float* sums
    float* scaled
    float* widened
    float* spare


cdef struct Floats:  # some tokens of one head
    const float* data
    Int stride


cdef inline Int padded(Int features) noexcept nogil:
    return round_up(features, PANEL) + LANES


cdef inline float* sums_of(const Attention* a, const Workspace* w, Int row) noexcept nogil:
    return w.sums + row * padded(a.values.columns)


cdef Int arrange(const Attention* a, char* scratch, Workspace* w) noexcept nogil:
    """Divide up a worker's scratch. Returns its bytes."""
    w.q = <float*>(<Int>scratch + round_up(sizeof(Workspace), CACHE_LINE))
    w.scores = w.q + QUERY_BLOCK * padded(a.keys.depth)
    w.sums = w.scores + QUERY_BLOCK * SCORE_STRIDE
    w.scaled = w.sums + QUERY_BLOCK * padded(a.values.columns)
    w.widened = w.scaled + scaled_floats(&a.keys, QUERY_BLOCK) + scaled_floats(&a.values, QUERY_BLOCK)
    w.spare = w.widened + (KEY_BLOCK * max(a.keys.depth, a.values.columns) if a.k.itemsize == 2 else 0)
    w.keys.data = <char*>(w.spare + QUERY_BLOCK * PANEL + max(spare_floats(&a.keys), spare_floats(&a.values)))
    w.values.data = w.keys.data + a.keys.panels * a.key_panel_bytes
    cdef Int value_panels = ceil_div(a.keys.columns, KEY_BLOCK) * a.values.panels
    return <Int>w.values.data + value_panels * a.value_panel_bytes - <Int>scratch


cdef inline Panels value_block(const Panels* values, Int depth) noexcept nogil:
    cdef Panels block = values[0]
    block.depth = depth
    lay_out(&block, KEY_BLOCK)
    return block


cdef inline char* key_panel(const Attention* a, const Workspace* w, Int start, Int panel) noexcept nogil:
    return w.keys.data + (start // PANEL + panel) * a.key_panel_bytes


cdef inline char* value_panel(const Attention* a, const Workspace* w, Int start, Int panel) noexcept nogil:
    return w.values.data + (start // KEY_BLOCK * a.values.panels + panel) * a.value_panel_bytes


cdef Floats as_floats(
    const Heads* x, const char* head, Int start, Int tokens, Int features, float* widened
) noexcept nogil:
    cdef Int index, at
    if x.itemsize == 4:
        return Floats(<const float*>head + start * x.token_stride, x.token_stride)
    for index in range(tokens):
        for at from 0 <= at < features by LANES:
            store(widened + index * features + at, load_features(head, (start + index) * x.token_stride + at, True))
    return Floats(widened, features)


cdef bint pack_head(const Attention* a, Workspace* w) noexcept nogil:
    cdef Panels values, keys = w.keys
    cdef Floats source
    cdef Int panel, start
    for start from 0 <= start < w.keys.columns by KEY_BLOCK:
        keys.columns = min(w.keys.columns - start, <Int>KEY_BLOCK)
        source = as_floats(&a.k, w.block.k, start, keys.columns, keys.depth, w.widened)
        for panel in range(ceil_div(keys.columns, PANEL)):
            if not pack_panel(&keys, panel, key_panel(a, w, start, panel), source.data, 1, source.stride, w.spare):
                return False
        values = value_block(&w.values, keys.columns)
        source = as_floats(&a.v, w.block.v, start, keys.columns, values.columns, w.widened)
        for panel in range(values.panels):
            if not pack_panel(&values, panel, value_panel(a, w, start, panel), source.data, source.stride, 1, w.spare):
                return False
    return True


cdef inline void make_plain(Panels* b) noexcept nogil:
    b.storage = FLOAT32
    b.scaled = b.paired = b.sliced = False
    lay_out(b, max(b.depth, 1))


cdef Int keys_of_head(const Attention* a, Int pair, const QueryBlock* block) noexcept nogil:
    """How many keys there are up to the last that any row of the head may see."""
    cdef Int row, keys = 0
    if a.ends.data:
        for row in range(a.group * a.queries):
            keys = max(keys, query_row(a, pair, row).span.end)
        return keys
    if a.starts.data or a.mask.token_stride or (a.mask.head_stride and a.group > 1):
        return a.keys.columns
    return block.seen.end


cdef void start_head(const Attention* a, Workspace* w, Int pair) noexcept nogil:
    w.keys = a.keys
    w.values = a.values
    arrange(a, <char*>w, w)
    w.keys.columns = keys_of_head(a, pair, &w.block)
    if not pack_head(a, w):
        make_plain(&w.keys)
        make_plain(&w.values)
        pack_head(a, w)


cdef inline Rows rows_for(const Panels* b, float* memory, const float* source, Int count, Int stride) noexcept nogil:
    if not b.scaled:
        return plain_rows(b, source, count, stride)
    cdef Rows rows = scaled_rows(b, memory, QUERY_BLOCK)
    rows.count = count
    scale_rows(&rows, b, 0, count, source, stride)
    return rows


cdef void score(const Attention* a, const Workspace* w, const Rows* q, Int start, Int keys) noexcept nogil:
    cdef Product p
    cdef Int panel
    memset(&p, 0, sizeof(p))
    p.a = q
    p.b = &w.keys
    p.out_stride = SCORE_STRIDE
    p.spare = w.spare
    for panel in range(ceil_div(keys, PANEL)):
        p.panel = key_panel(a, w, start, panel)
        p.columns = min(keys - panel * PANEL, <Int>PANEL)
        p.out = w.scores + panel * PANEL
        multiply(&p)


cdef inline void exponentiate(float* scores, const float* peaks, Int keys, vf* totals) noexcept nogil:
    """TOGETHER rows at once, since one row's polynomials are too few to fill the pipes."""
    cdef vf sums[TOGETHER]
    cdef vf x
    cdef Unrolled row
    cdef Int i
    for row in range(TOGETHER):
        sums[row] = zeros()
    for i in range(ceil_div(keys, LANES)):
        for row in range(TOGETHER):
            x = weight_of(load(scores + row * SCORE_STRIDE + i * LANES), splat(peaks[row]))
            store(scores + row * SCORE_STRIDE + i * LANES, x)
            sums[row] = sums[row] + x
    for row in range(TOGETHER):
        totals[row] = sums[row]


cdef inline void fetch(const void* row, Int size) noexcept nogil:
    cdef Int line
    for line from 0 <= line < size by CACHE_LINE:
        prefetch(<const char*>row + line)


cdef inline void fetch_rows(const Attention* a, const QueryBlock* block, Int first) noexcept nogil:
    """Tokens lie too far apart for the hardware to follow. Ask for where these rows go, and for the next head's."""
    cdef Int row, key, itemsize = a.k.itemsize
    for row in range(first, min(first + TOGETHER, block.count)):
        claim_floats(block.rows[row].out, a.values.columns)
        fetch(block.rows[row].q + a.group * a.q.head_stride, 4 * a.keys.depth)
        key = block.first + row
        if key < a.keys.columns <= KEY_BLOCK:
            fetch(block.k + (a.k.head_stride + key * a.k.token_stride) * itemsize, a.keys.depth * itemsize)
            fetch(block.v + (a.v.head_stride + key * a.v.token_stride) * itemsize, a.values.columns * itemsize)


cdef void weigh(const Attention* a, Workspace* w, Int first, Int start, Int keys, bint is_first) noexcept nogil:
    """Turn up to LANES rows of scores into weights relative to the largest so far, and fade earlier sums to match."""
    cdef vf lanes[LANES]
    cdef float numbers[LANES]
    cdef float* scores = w.scores + first * SCORE_STRIDE
    cdef Int row, rows = min(w.block.count - first, <Int>LANES)
    for row in range(LANES):
        lanes[row] = zeros()
    for row in range(rows):
        lanes[row] = mask_row(a, w.block.rows + first + row, scores + row * SCORE_STRIDE, start, keys)
    cdef vf earlier = load(w.peaks + first), peaks = larger(lane_maxima(lanes), earlier)
    store(w.peaks + first, peaks)
    peaks = choose(is_less(splat(-INFINITY), peaks), peaks, zeros())
    store(numbers, peaks)
    for row in range(ceil_div(rows, TOGETHER)):
        if is_first:
            fetch_rows(a, &w.block, first + row * TOGETHER)
        exponentiate(scores + row * TOGETHER * SCORE_STRIDE, numbers + row * TOGETHER, keys, lanes + row * TOGETHER)
    cdef vf fade = weight_of(earlier, peaks)
    store(w.totals + first, madd(load(w.totals + first), fade, lane_sums(lanes)))
    store(numbers, fade)
    for row in range(0 if is_first else rows):
        if numbers[row] == 0:
            fill_floats(sums_of(a, w, first + row), zeros(), a.values.columns)
        elif numbers[row] != 1:
            scale_row(sums_of(a, w, first + row), sums_of(a, w, first + row), splat(numbers[row]), a.values.columns)


cdef void add_values(const Attention* a, const Workspace* w, Int start, Int keys, bint is_first) noexcept nogil:
    cdef Panels values = value_block(&w.values, keys)
    cdef Rows weights = rows_for(
        &values, w.scaled + scaled_floats(&a.keys, QUERY_BLOCK), w.scores, w.block.count, SCORE_STRIDE
    )
    cdef PostOps earlier
    cdef Product p
    cdef Int panel
    memset(&p, 0, sizeof(p))
    memset(&earlier, 0, sizeof(earlier))
    earlier.residual = w.sums
    earlier.residual_stride = p.out_stride = padded(values.columns)
    p.a = &weights
    p.b = &values
    p.spare = w.spare
    p.post = NULL if is_first else &earlier
    for panel in range(values.panels):
        p.panel = value_panel(a, w, start, panel) + start % KEY_BLOCK * PANEL * 4
        p.column = panel * PANEL
        p.columns = min(values.columns - p.column, <Int>PANEL)
        p.out = w.sums + p.column
        multiply(&p)


cdef void sweep_keys(const Attention* a, Workspace* w, const Rows* q, bint slowly) noexcept nogil:
    """Leaves each row's peak, total and sums. Keys that no row sees are skipped."""
    cdef Int grain = KEY_BLOCK if w.values.scaled else PANEL  # a scaled block is read from its start
    cdef Int row, keys, first = w.block.seen.start // grain * grain, start = first, end = w.block.seen.end
    if w.values.paired:  # its pair terms are sums over whole blocks
        end = min(round_up(end, KEY_BLOCK), w.keys.columns)
    fill_floats(w.peaks, splat(-INFINITY), QUERY_BLOCK)
    fill_floats(w.totals, zeros(), QUERY_BLOCK)
    if slowly:
        fill_floats(w.sums, zeros(), QUERY_BLOCK * padded(a.values.columns))
    while start < end:
        keys = min(end - start, KEY_BLOCK - start % KEY_BLOCK)
        score(a, w, q, start, keys)
        for row from 0 <= row < w.block.count by LANES:
            weigh(a, w, row, start, keys, start == first)
        if not slowly:
            add_values(a, w, start, keys, start == first)
        for row in range(w.block.count if slowly else 0):
            add_weighted_values(
                a, sums_of(a, w, row), w.scores + row * SCORE_STRIDE,
                w.block.v + start * a.v.token_stride * a.v.itemsize, keys,
            )
        start += keys


cdef void attend(const Attention* a, Int unit, Worker* worker) noexcept nogil:
    cdef Workspace* w = <Workspace*>worker.scratch
    cdef Int row, pair = unit // a.query_blocks
    find_block(a, unit, &w.block)
    if worker.holds != pair:
        worker.holds = pair
        start_head(a, w, pair)
    for row in range(w.block.count):
        scale_row(w.q + row * padded(a.keys.depth), w.block.rows[row].q, query_scale(a), a.keys.depth)
    cdef Rows q = rows_for(&w.keys, w.scaled, w.q, w.block.count, padded(a.keys.depth))
    sweep_keys(a, w, &q, False)
    for row in range(w.block.count):
        if may_be_spoiled(a, sums_of(a, w, row), w.totals[row]):
            sweep_keys(a, w, &q, True)
            break
    for row in range(w.block.count):
        finish_row(a, w.block.rows + row, sums_of(a, w, row), w.peaks[row], w.totals[row])


cdef void attend_part(const Attention* a, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, units = a.batch * a.key_heads * a.query_blocks
    for unit in range(share(units, index, a.tasks), share(units, index + 1, a.tasks)):
        attend(a, unit, worker)


cdef Int panel_room(Panels b) noexcept nogil:
    """The bytes of a panel in its format or in plain floats, whichever is more."""
    cdef Int formatted = b.panel_bytes
    make_plain(&b)
    return max(formatted, b.panel_bytes)


cdef void prepare_attention(Attention* a, Launch* launch) noexcept nogil:
    cdef Int rows = a.group * a.queries
    cdef Workspace sizing
    a.query_blocks = ceil_div(rows, QUERY_BLOCK)
    launch.flushes = True
    if can_decode(a):
        prepare_decoding(a, launch)
        return
    a.values.depth = min(a.keys.columns, <Int>KEY_BLOCK)
    # Too few to repay the scaling of the keys and values.
    if rows < (2 if a.keys.storage == INT16 or a.values.storage == INT16 else 8) * QUERY_BLOCK:
        make_plain(&a.keys)
        make_plain(&a.values)
    a.keys.sliced = can_slice(&a.keys)
    a.values.sliced = can_slice(&a.values)
    lay_out(&a.keys, max(a.keys.depth, 1))
    lay_out(&a.values, KEY_BLOCK)
    a.key_panel_bytes = panel_room(a.keys)
    a.value_panel_bytes = panel_room(a.values)
    cdef Int cycles = (
        (min(rows, <Int>QUERY_BLOCK) + 8) * (a.keys.columns + LANES) * (a.keys.depth + a.values.columns) // (2 * LANES)
    )
    launch.task = <Task>attend_part
    launch.tasks = a.tasks = task_count(launch, a.batch * a.key_heads * a.query_blocks, cycles)
    launch.scratch = arrange(a, NULL, &sizing)


KERNELS = {"Attention": <size_t>prepare_attention}
