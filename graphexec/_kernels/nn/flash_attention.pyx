"""Attention as one kernel: scores, an online softmax and the weighted sum, a block of keys at a time in cache."""
from libc.math cimport INFINITY
from libc.string cimport memset

from ..elementwise.chain cimport PostOps
from ..gemm.macrokernel cimport Product, can_slice, multiply, multiply_by_transpose
from ..gemm.microkernel cimport PANEL, PLAIN_ROWS
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport FLOAT32, INT16, Panels, lay_out, pack_panel, spare_floats
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport (
    LANES, any_lane, choose, fill_floats, is_less, is_unequal, lane_maxima, lane_sums, larger, load, load_padded,
    load_upto, madd, prefetch, splat, store, store_upto, vf, zeros,
)
from ..simd.vmath cimport exp2_below_one

cdef enum:
    QUERY_BLOCK = 32
    KEY_BLOCK = 384  # with QUERY_BLOCK, scores of about L1's size
    TOGETHER = 4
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
    Int first
    Int rows
    const float* sources[QUERY_BLOCK]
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
        if not pack_panel(
            &w.keys, panel, w.keys.data + panel * a.key_panel_bytes, block.k, 1, a.k.token_stride, w.spare
        ):
            return False
    for index in range(ceil_div(w.keys.columns, KEY_BLOCK)):
        start = index * KEY_BLOCK
        values = value_block(&w.values, min(w.keys.columns - start, <Int>KEY_BLOCK))
        for panel in range(values.panels):
            if not pack_panel(
                &values, panel, value_panel(a, w, start, panel), block.v + start * a.v.token_stride, a.v.token_stride,
                1,
                w.spare,
            ):
                return False
    return True


cdef inline void make_plain(Panels* b) noexcept nogil:
    b.storage, b.scaled, b.paired, b.sliced = FLOAT32, False, False, False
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


cdef void score(
    const Attention* a, const Workspace* w, const QueryBlock* block, const Rows* q, Int start, Int keys
) noexcept nogil:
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


cdef inline vf add_mask(float* scores, const float* mask, Int keys) noexcept nogil:
    """Also pads the row to whole vectors. Returns each lane's largest score."""
    cdef vf x, peak = splat(-INFINITY)
    cdef Int i, whole = keys // LANES * LANES
    for i in range(keys // LANES):
        x = load(scores + i * LANES)
        if mask:
            x = x + load(mask + i * LANES)
            store(scores + i * LANES, x)
        peak = larger(x, peak)
    if whole < keys:
        x = load_padded(scores + whole, keys - whole, splat(-INFINITY))
        x = x + load_upto(mask + whole, keys - whole) if mask else x
        store(scores + whole, x)
        peak = larger(x, peak)
    return peak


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
            x = exp2_below_one((load(scores + row * SCORE_STRIDE + i * LANES) - splat(peaks[row])) * splat(LOG2_E))
            store(scores + row * SCORE_STRIDE + i * LANES, x)
            sums[row] = sums[row] + x
    for row in range(TOGETHER):
        totals[row] = sums[row]


cdef inline void scale_row(float* target, const float* source, vf factor, Int count) noexcept nogil:
    cdef Int i
    for i in range(ceil_div(count, LANES)):
        store_upto(target + i * LANES, load_upto(source + i * LANES, count - i * LANES) * factor, count - i * LANES)


cdef inline void fetch(const float* row, Int features) noexcept nogil:
    cdef Int line
    for line in range(ceil_div(4 * features, CACHE_LINE)):
        prefetch(<const char*>row + line * CACHE_LINE)


cdef inline void fetch_rows(const Attention* a, const QueryBlock* block, Int first) noexcept nogil:
    """Tokens lie too far apart for the hardware to follow. Ask for where these rows go, and for the next head's."""
    cdef Int row, key
    for row in range(first, min(first + TOGETHER, block.rows)):
        fetch(block.outs[row], a.values.columns)
        fetch(block.sources[row] + a.group * a.q.head_stride, a.keys.depth)
        key = block.first + row
        if key < a.keys.columns <= KEY_BLOCK:
            fetch(block.k + a.k.head_stride + key * a.k.token_stride, a.keys.depth)
            fetch(block.v + a.v.head_stride + key * a.v.token_stride, a.values.columns)


cdef inline Int visible_to_block(const Attention* a, const QueryBlock* block) noexcept nogil:
    """The last rows tend to see furthest. Their masks may be far from the cache, and are wanted soon."""
    cdef Int row, visible = 0
    for row in range(block.rows - 1, -1, -1):
        if row == 0 or block.masks[row] != block.masks[row - 1]:
            if visible < a.keys.columns:
                visible = max(visible, visible_keys(block.masks[row], a.keys.columns))
            fetch(block.masks[row], min(visible, <Int>KEY_BLOCK))
    return visible


cdef void weigh(
    const Attention* a, const Workspace* w, QueryBlock* block, Int first, Int start, Int keys
) noexcept nogil:
    """Turn up to LANES rows of scores into weights relative to the largest so far, and fade earlier sums to match."""
    cdef vf lanes[LANES]
    cdef float numbers[LANES]
    cdef float* scores = w.scores + first * SCORE_STRIDE
    cdef float* sums
    cdef Int row, rows = min(block.rows - first, <Int>LANES)
    for row in range(LANES):
        lanes[row] = zeros()
    for row in range(rows):
        lanes[row] = add_mask(
            scores + row * SCORE_STRIDE, block.masks[first + row] + start if a.mask.data else NULL, keys
        )
    cdef vf earlier = load(block.peaks + first), peaks = larger(lane_maxima(lanes), earlier)
    store(block.peaks + first, peaks)
    peaks = choose(is_less(splat(-INFINITY), peaks), peaks, zeros())
    store(numbers, peaks)
    for row in range(ceil_div(rows, TOGETHER)):
        if start == 0:
            fetch_rows(a, block, first + row * TOGETHER)
        exponentiate(scores + row * TOGETHER * SCORE_STRIDE, numbers + row * TOGETHER, keys, lanes + row * TOGETHER)
    cdef vf fade = exp2_below_one((earlier - peaks) * splat(LOG2_E))
    store(block.totals + first, madd(load(block.totals + first), fade, lane_sums(lanes)))
    store(numbers, fade)
    for row in range(rows if start else 0):
        if numbers[row] != 1:
            sums = w.sums + (first + row) * padded(a.values.columns)
            scale_row(sums, sums, splat(numbers[row]), a.values.columns)


cdef void add_values(
    const Attention* a, const Workspace* w, const QueryBlock* block, Int start, Int keys
) noexcept nogil:
    cdef Panels values = value_block(&w.values, keys)
    cdef Rows weights = rows_for(
        &values, w.scaled + scaled_floats(&a.keys, QUERY_BLOCK), w.scores, block.rows, SCORE_STRIDE
    )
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
    cdef Int first = unit % a.query_blocks * QUERY_BLOCK, start = 0, visible, row, head, query, keys
    cdef QueryBlock block
    block.first, block.rows = first, min(a.group * a.queries - first, <Int>QUERY_BLOCK)
    block.k, block.v = token(&a.k, batch, key_head, 0), token(&a.v, batch, key_head, 0)
    fill_floats(block.peaks, splat(-INFINITY), QUERY_BLOCK)
    fill_floats(block.totals, zeros(), QUERY_BLOCK)
    head, query = key_head * a.group + first // a.queries, first % a.queries
    for row in range(block.rows):
        block.sources[row], block.outs[row] = token(&a.q, batch, head, query), token(&a.out, batch, head, query)
        if a.mask.data:
            block.masks[row] = token(&a.mask, batch, head, query)
        query += 1
        if query == a.queries:
            head, query = head + 1, 0
    if worker.holds != pair:
        worker.holds = pair
        start_head(a, w, &block)
    visible = visible_to_block(a, &block) if a.mask.data else a.keys.columns
    if w.values.paired:  # its pair terms are sums over whole blocks
        visible = min(round_up(visible, KEY_BLOCK), w.keys.columns)
    for row in range(block.rows):
        scale_row(w.q + row * padded(a.keys.depth), block.sources[row], splat(<float>a.scale), a.keys.depth)
    cdef Rows q = rows_for(&w.keys, w.scaled, w.q, block.rows, padded(a.keys.depth))
    while start < visible:
        keys = min(visible - start, <Int>KEY_BLOCK)
        score(a, w, &block, &q, start, keys)
        for row in range(ceil_div(block.rows, LANES)):
            weigh(a, w, &block, row * LANES, start, keys)
        add_values(a, w, &block, start, keys)
        start += KEY_BLOCK
    for row in range(block.rows):
        if visible == 0 or (a.nan_to_zero and not block.totals[row] > 0):
            fill_floats(block.outs[row], zeros(), a.values.columns)
        else:
            scale_row(
                block.outs[row], w.sums + row * padded(a.values.columns), splat(1 / block.totals[row]), a.values.columns
            )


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
    # Too few to repay the scaling of the keys and values.
    if rows < (2 if a.keys.storage == INT16 or a.values.storage == INT16 else 8) * QUERY_BLOCK:
        make_plain(&a.keys)
        make_plain(&a.values)
    a.keys.sliced, a.values.sliced = can_slice(&a.keys), can_slice(&a.values)
    lay_out(&a.keys, max(a.keys.depth, 1))
    lay_out(&a.values, KEY_BLOCK)
    a.packs = rows > PLAIN_ROWS or a.values.columns % LANES != 0 or a.v.token_stride == 0
    a.key_panel_bytes, a.value_panel_bytes = panel_room(a.keys), panel_room(a.values)
    a.query_blocks = ceil_div(rows, QUERY_BLOCK)
    cdef Int cycles = (
        (min(rows, <Int>QUERY_BLOCK) + 8) * (a.keys.columns + LANES) * (a.keys.depth + a.values.columns) // (2 * LANES)
    )
    launch.tasks = a.tasks = task_count(launch, a.batch * a.key_heads * a.query_blocks, cycles)
    launch.task, launch.flushes, launch.scratch = <Task>attend_part, True, arrange(a, NULL, &sizing)


KERNELS = {"Attention": <size_t>prepare_attention}
