"""Attention as one kernel: scores, an online softmax and the weighted sum, a block of keys at a time in cache."""
from libc.math cimport INFINITY, exp2f
from libc.string cimport memset

from .chain cimport PostOps
from .kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from .panels cimport FLOAT32, Panels, lay_out, pack_panel, spare_floats
from .product cimport Product, multiply, multiply_by_transpose
from .scaling cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from .simd cimport (
    LANES, any_lane, fill_floats, is_less, is_unequal, lane_max, lane_sum, larger, load, load_padded,
    load_upto, splat, store, store_upto, vf, zeros,
)
from .tile cimport PANEL, PLAIN_ROWS
from .vmath cimport exp2_below_one

cdef enum:
    QUERY_BLOCK = 32
    KEY_BLOCK = 384  # with QUERY_BLOCK, scores of about L1's size
    SCORE_STRIDE = KEY_BLOCK + 16

cdef extern from *:
    const float LOG2_E "1.44269504f"
    const float MASKED "-1e30f"  # at or below this, a key's weight is exactly 0 beside any key above it


cdef struct Heads:  # (batch, heads, tokens, features), with contiguous features
    float* data
    Int batch_stride
    Int head_stride
    Int token_stride


cdef struct Attention:
    Heads q
    Heads k
    Heads v
    Heads mask  # optional; its features are the keys
    Heads out
    Int batch
    Int key_heads
    Int group  # query heads to a key head
    Int queries
    double scale
    Int nan_to_zero
    Panels keys  # the format, with the features as depth and the keys as columns
    Panels values  # the format and the features, as columns
    # Derived:
    Int packs
    Int query_blocks
    Int tasks
    Int key_panel_bytes
    Int value_panel_bytes


cdef struct Workspace:  # the start of a worker's scratch
    Panels keys  # as they were really packed: values that are not finite need plain floats
    Panels values
    float* q
    float* scores
    float* sums
    float* scaled
    float* spare


cdef struct QueryBlock:  # rows run over the queries of each head of a group
    Int rows
    const float* k
    const float* v
    const float* masks[QUERY_BLOCK]
    float* outs[QUERY_BLOCK]
    float peaks[QUERY_BLOCK]
    float totals[QUERY_BLOCK]


cdef inline float* token(const Heads* heads, Int batch, Int head, Int index) noexcept nogil:
    return heads.data + batch * heads.batch_stride + head * heads.head_stride + index * heads.token_stride


cdef inline Int padded(Int features) noexcept nogil:
    return round_up(features, PANEL) + LANES


cdef Int arrange(const Attention* a, char* scratch, Workspace* w) noexcept nogil:
    """Divide up a worker's scratch. Returns its bytes."""
    w.q = <float*>(<Int>scratch + round_up(sizeof(Workspace), CACHE_LINE))
    w.scores = w.q + QUERY_BLOCK * padded(a.keys.depth)
    w.sums = w.scores + QUERY_BLOCK * SCORE_STRIDE
    w.scaled = w.sums + QUERY_BLOCK * padded(a.values.columns)
    w.spare = w.scaled + scaled_floats(&a.keys, QUERY_BLOCK) + scaled_floats(&a.values, QUERY_BLOCK)
    w.keys.data = <char*>(w.spare + QUERY_BLOCK * PANEL + max(spare_floats(&a.keys), spare_floats(&a.values)))
    w.values.data = w.keys.data + a.packs * a.keys.panels * a.key_panel_bytes
    cdef Int value_panels = ceil_div(a.keys.columns, KEY_BLOCK) * a.values.panels
    return <Int>w.values.data + a.packs * value_panels * a.value_panel_bytes - <Int>scratch


cdef Int visible_keys(const float* mask, Int keys) noexcept nogil:
    """How many keys there are up to the last that the mask lets through; all, if it lets none."""
    cdef Int start = round_up(keys, LANES)
    cdef vf x
    while start:
        start -= LANES
        x = load_padded(mask + start, keys - start, splat(MASKED))
        if any_lane(is_unequal(x, x)):
            break
        if any_lane(is_less(splat(MASKED), x)):
            return min(start + LANES, keys)
    return keys


cdef inline Panels value_block(const Panels* values, Int depth) noexcept nogil:
    cdef Panels block = values[0]
    block.depth = depth
    lay_out(&block, KEY_BLOCK)
    return block


cdef inline char* value_panel(const Attention* a, const Workspace* w, Int start, Int panel) noexcept nogil:
    return w.values.data + (start // KEY_BLOCK * a.values.panels + panel) * a.value_panel_bytes


cdef bint pack_head(const Attention* a, Workspace* w, const QueryBlock* block) noexcept nogil:
    cdef Int panel, index, start
    cdef Panels values
    for panel in range(w.keys.panels):
        if not pack_panel(&w.keys, panel, w.keys.data + panel * a.key_panel_bytes, block.k, 1, a.k.token_stride, w.spare):
            return False
    for index in range(ceil_div(w.keys.columns, KEY_BLOCK)):
        start = index * KEY_BLOCK
        values = value_block(&w.values, min(w.keys.columns - start, <Int>KEY_BLOCK))
        for panel in range(values.panels):
            if not pack_panel(
                &values, panel, value_panel(a, w, start, panel), block.v + start * a.v.token_stride, a.v.token_stride, 1,
                w.spare,
            ):
                return False
    return True


cdef inline void make_plain(Panels* b) noexcept nogil:
    b.storage, b.scaled, b.paired = FLOAT32, False, False
    lay_out(b, max(b.depth, 1))


cdef void start_head(const Attention* a, Workspace* w, const QueryBlock* block) noexcept nogil:
    w.keys, w.values = a.keys, a.values
    arrange(a, <char*>w, w)
    if a.mask.data and (a.mask.token_stride == 0 or a.queries == 1) and (a.mask.head_stride == 0 or a.group == 1):
        w.keys.columns = visible_keys(block.masks[0], a.keys.columns)
        w.keys.panels = ceil_div(w.keys.columns, PANEL)
    if not (a.packs and pack_head(a, w, block)):
        make_plain(&w.keys)
        make_plain(&w.values)
        if a.packs:
            pack_head(a, w, block)


cdef inline Rows rows_for(const Panels* b, float* memory, const float* source, Int count, Int stride) noexcept nogil:
    if not b.scaled:
        return plain_rows(b, source, count, stride)
    cdef Rows rows = scaled_rows(b, memory, QUERY_BLOCK)
    rows.count = count
    scale_rows(&rows, b, 0, count, source, stride)
    return rows


cdef void score(const Attention* a, const Workspace* w, const QueryBlock* block, const Rows* q, Int start, Int keys) noexcept nogil:
    cdef Product p
    cdef Int panel
    if not a.packs:
        multiply_by_transpose(
            q.data, q.stride, q.count, block.k + start * a.k.token_stride, a.k.token_stride, keys, a.keys.depth,
            w.scores, SCORE_STRIDE,
        )
        return
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.out_stride, p.spare = q, &w.keys, SCORE_STRIDE, w.spare
    for panel in range(ceil_div(keys, PANEL)):
        p.panel = w.keys.data + (start // PANEL + panel) * a.key_panel_bytes
        p.columns, p.out = min(keys - panel * PANEL, <Int>PANEL), w.scores + panel * PANEL
        multiply(&p)


cdef inline float add_mask(float* scores, const float* mask, Int keys) noexcept nogil:
    """Also pads the row to whole vectors, and returns its largest score."""
    cdef vf x, peak = splat(-INFINITY)
    cdef Int i
    for i in range(ceil_div(keys, LANES)):
        x = load_padded(scores + i * LANES, keys - i * LANES, splat(-INFINITY))
        if mask:
            x = x + load_upto(mask + i * LANES, keys - i * LANES)
        if mask or keys - i * LANES < LANES:
            store(scores + i * LANES, x)
        peak = larger(x, peak)
    return lane_max(peak)


cdef inline void scale_row(float* target, const float* source, vf factor, Int count) noexcept nogil:
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        store_upto(target + i * LANES, load_upto(source + i * LANES, count - i * LANES) * factor, count - i * LANES)


cdef void weigh(const Attention* a, const Workspace* w, QueryBlock* block, Int start, Int keys) noexcept nogil:
    """Turn scores into weights relative to the largest so far, and bring earlier sums to the same footing."""
    cdef float peaks[QUERY_BLOCK]
    cdef float* scores
    cdef float* sums
    cdef float fade
    cdef vf x, peak, total
    cdef Int row, i
    for row in range(block.rows):
        peaks[row] = add_mask(w.scores + row * SCORE_STRIDE, block.masks[row] + start if a.mask.data else NULL, keys)
    for row in range(block.rows):
        if start and peaks[row] > block.peaks[row]:
            fade, sums = exp2f((block.peaks[row] - peaks[row]) * LOG2_E), w.sums + row * padded(a.values.columns)
            block.totals[row] *= fade
            scale_row(sums, sums, splat(fade), a.values.columns)
        block.peaks[row] = max(block.peaks[row], peaks[row])
        scores, total = w.scores + row * SCORE_STRIDE, zeros()
        peak = splat(block.peaks[row] if block.peaks[row] > -INFINITY else 0)
        for i in range(ceil_div(keys, LANES)):
            x = exp2_below_one((load(scores + i * LANES) - peak) * splat(LOG2_E))
            store(scores + i * LANES, x)
            total = total + x
        block.totals[row] += lane_sum(total)


cdef void add_values(const Attention* a, const Workspace* w, const QueryBlock* block, Int start, Int keys) noexcept nogil:
    cdef Panels values = value_block(&w.values, keys)
    cdef Rows weights = rows_for(&values, w.scaled + scaled_floats(&a.keys, QUERY_BLOCK), w.scores, block.rows, SCORE_STRIDE)
    cdef PostOps earlier
    cdef Product p
    cdef Int panel
    memset(&p, 0, sizeof(p))
    memset(&earlier, 0, sizeof(earlier))
    earlier.residual, earlier.residual_stride = w.sums, padded(values.columns)
    p.a, p.b, p.out_stride, p.spare = &weights, &values, earlier.residual_stride, w.spare
    p.post = &earlier if start else NULL
    for panel in range(values.panels):
        p.column, p.columns = panel * PANEL, min(values.columns - panel * PANEL, <Int>PANEL)
        p.out = w.sums + p.column
        if a.packs:
            p.panel = value_panel(a, w, start, panel)
        else:
            p.panel, p.panel_stride = <const char*>(block.v + start * a.v.token_stride + p.column), 4 * a.v.token_stride
        multiply(&p)


cdef void attend(const Attention* a, Int unit, Worker* worker) noexcept nogil:
    cdef Workspace* w = <Workspace*>worker.scratch
    cdef Int pair = unit // a.query_blocks, batch = pair // a.key_heads, key_head = pair % a.key_heads
    cdef Int first = unit % a.query_blocks * QUERY_BLOCK, visible = 0, start = 0, row, head, query, keys
    cdef const float* sources[QUERY_BLOCK]
    cdef QueryBlock block
    block.rows = min(a.group * a.queries - first, <Int>QUERY_BLOCK)
    block.k, block.v = token(&a.k, batch, key_head, 0), token(&a.v, batch, key_head, 0)
    head, query = key_head * a.group + first // a.queries, first % a.queries
    for row in range(block.rows):
        sources[row], block.outs[row] = token(&a.q, batch, head, query), token(&a.out, batch, head, query)
        block.peaks[row], block.totals[row] = -INFINITY, 0
        if a.mask.data:
            block.masks[row] = token(&a.mask, batch, head, query)
            if row == 0 or block.masks[row] != block.masks[row - 1]:
                visible = max(visible, visible_keys(block.masks[row], a.keys.columns))
        query += 1
        if query == a.queries:
            head, query = head + 1, 0
    if worker.holds != pair:
        worker.holds = pair
        start_head(a, w, &block)
    if not a.mask.data:
        visible = a.keys.columns
    elif w.values.paired:  # its pair terms are sums over whole blocks
        visible = min(round_up(visible, KEY_BLOCK), w.keys.columns)
    for row in range(block.rows):
        scale_row(w.q + row * padded(a.keys.depth), sources[row], splat(<float>a.scale), a.keys.depth)
    cdef Rows q = rows_for(&w.keys, w.scaled, w.q, block.rows, padded(a.keys.depth))
    while start < visible:
        keys = min(visible - start, <Int>KEY_BLOCK)
        score(a, w, &block, &q, start, keys)
        weigh(a, w, &block, start, keys)
        add_values(a, w, &block, start, keys)
        start += KEY_BLOCK
    for row in range(block.rows):
        if visible == 0 or (a.nan_to_zero and not block.totals[row] > 0):
            fill_floats(block.outs[row], zeros(), a.values.columns)
        else:
            scale_row(block.outs[row], w.sums + row * padded(a.values.columns), splat(1 / block.totals[row]), a.values.columns)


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
    a.values.depth = min(a.keys.columns, <Int>KEY_BLOCK)
    if rows < 2 * QUERY_BLOCK:  # too few to repay the scaling of the keys and values
        make_plain(&a.keys)
        make_plain(&a.values)
    lay_out(&a.keys, max(a.keys.depth, 1))
    lay_out(&a.values, KEY_BLOCK)
    a.packs = rows > PLAIN_ROWS or a.values.columns % LANES != 0 or a.v.token_stride == 0
    a.key_panel_bytes, a.value_panel_bytes = panel_room(a.keys), panel_room(a.values)
    a.query_blocks = ceil_div(rows, QUERY_BLOCK)
    cdef Int cycles = (min(rows, <Int>QUERY_BLOCK) + 8) * (a.keys.columns + LANES) * (a.keys.depth + a.values.columns) // (2 * LANES)
    launch.tasks = a.tasks = task_count(launch, a.batch * a.key_heads * a.query_blocks, cycles)
    launch.task, launch.flushes, launch.scratch = <Task>attend_part, True, arrange(a, NULL, &sizing)


KERNELS = {"Attention": <size_t>prepare_attention}
