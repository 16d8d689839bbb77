"""Attention for a few queries, which waits for memory: keys and values are read where they lie, once for a whole group.

Threads take splits of the keys, and a second wave merges what they leave. Splits begin at fixed keys, so a query's
result depends neither on the thread count nor on the queries beside it.
"""
from libc.math cimport INFINITY

from ..runtime.kernel cimport CACHE_LINE, Int, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..gemm.microkernel cimport REGISTERS
from ..simd.simd cimport (
    LANES, copy_floats, fill_floats, lane_max, lane_sum, lane_sums, load, madd, prefetch, splat, store, vf, zeros,
)
from .attention_rows cimport (
    QUERY_BLOCK, QueryBlock, QueryRow, add_weighted_values, find_block, finish_row, load_features, mask_row,
    may_be_spoiled, query_row, query_scale, weight_of,
)
from .heads cimport token

cpdef enum Decoding:
    MOST_QUERIES = 8
    KEYS_PER_SPLIT = 256  # keys; their values stay in L2 between the tiles of rows
    PARTIAL_HEADER = 16  # floats before a partial's sums, of which the first two are its peak and its total

cdef enum:
    SCORE_STRIDE = KEYS_PER_SPLIT + 16
    TALLEST = 4
    WIDEST = 8
    FETCHED_PER_SCORE = CACHE_LINE // LANES  # bytes, so that memory is not idle during the softmax


cdef struct DecodingRoom:  # the start of a worker's scratch
    QueryBlock block
    float* q
    float* scores
    float* partials


cdef inline Int partial_floats(const Attention* a) noexcept nogil:
    return PARTIAL_HEADER + a.values.columns


cdef Int arrange(const Attention* a, char* scratch, DecodingRoom* room) noexcept nogil:
    """Divide up a worker's scratch. Returns its bytes."""
    cdef Int rows = min(a.group * a.queries, <Int>QUERY_BLOCK)
    room.q = <float*>(<Int>scratch + round_up(sizeof(DecodingRoom), CACHE_LINE))
    room.scores = room.q + rows * a.keys.depth
    room.partials = room.scores + rows * SCORE_STRIDE
    return <Int>(room.partials + rows * partial_floats(a)) - <Int>scratch


cdef inline int tile_height(Int rows) noexcept nogil:
    return 3 if rows % 3 == 0 or rows == 5 else min(rows, <Int>TALLEST)


cdef inline int tile_width(int rows) noexcept nogil:
    """In vectors: as many as leave a register for each row and one more."""
    return WIDEST if rows == 1 else 4 if 5 * rows < REGISTERS else 2


cdef struct Tokens:  # the keys or the values of one split
    const char* data
    Int stride  # bytes
    Int count
    Int features
    const char* ahead  # what is read next, which is fetched meanwhile, in order
    Int ahead_stride  # bytes of it for each token


cdef inline void score_tile(const Tokens* keys, const float* q, float* scores, int rows, bint narrow) noexcept nogil:
    """`rows` queries, whose vectors take turns in `q`, times the keys."""
    cdef int width = min(tile_width(rows), <int>LANES)
    cdef Int step = LANES * (2 if narrow else 4)
    cdef vf products[TALLEST][LANES]
    cdef vf sums[TALLEST][WIDEST]
    cdef vf queries[TALLEST]
    cdef const char* sources[WIDEST]
    cdef const float* query
    cdef vf x
    cdef Int at, key, row_bytes = keys.features // LANES * step
    cdef Unrolled i, j
    for key from 0 <= key < round_up(keys.count, LANES) by width:
        for j in range(width):
            sources[j] = keys.data + min(key + j, keys.count - 1) * keys.stride
            for i in range(rows):
                sums[i][j] = zeros()
        query = q
        for at from 0 <= at < row_bytes by step:
            for j in range(ceil_div(width * step, CACHE_LINE)):
                prefetch(keys.ahead + key * keys.ahead_stride + at * width + j * CACHE_LINE)
            for i in range(rows):
                queries[i] = load(query + i * LANES)
            for j in range(width):
                x = load_features(sources[j] + at, 0, narrow)
                for i in range(rows):
                    sums[i][j] = madd(queries[i], x, sums[i][j])
            query += rows * LANES
        for i in range(rows):
            for j in range(width):
                products[i][key % LANES + j] = sums[i][j]
        if (key + width) % LANES == 0:
            for i in range(rows):
                store(scores + i * SCORE_STRIDE + key + width - LANES, lane_sums(products[i]))


cdef inline void sum_tile(
    const Tokens* values, const float* weights, Int at, float* out, int rows, int width, bint narrow
) noexcept nogil:
    """The weighted sums of `rows` queries, for `width` vectors of features from `at`."""
    cdef Int key, stride = values.stride, itemsize = 2 if narrow else 4
    cdef Int ahead_stride = values.ahead_stride * width * LANES // values.features
    cdef const char* v = values.data + at * itemsize
    cdef const char* ahead = values.ahead + values.ahead_stride * values.count * at // values.features
    cdef vf sums[TALLEST][WIDEST]
    cdef vf factors[TALLEST]
    cdef vf x
    cdef Unrolled i, j
    for i in range(rows):
        for j in range(width):
            sums[i][j] = zeros()
    for key in range(values.count):
        for j in range(ceil_div(width * LANES * itemsize, CACHE_LINE)):
            prefetch(ahead + j * CACHE_LINE)
        for i in range(rows):
            factors[i] = splat(weights[i * SCORE_STRIDE + key])
        for j in range(width):
            x = load_features(v, j * LANES, narrow)
            for i in range(rows):
                sums[i][j] = madd(factors[i], x, sums[i][j])
        v += stride
        ahead += ahead_stride
    for i in range(rows):
        for j in range(width):
            store(out + i * (PARTIAL_HEADER + values.features) + at + j * LANES, sums[i][j])


cdef inline void sum_tiles(
    const Tokens* values, const float* weights, float* out, int rows, bint narrow
) noexcept nogil:
    cdef Int at = 0
    while at + tile_width(rows) * LANES <= values.features:
        sum_tile(values, weights, at, out, rows, tile_width(rows), narrow)
        at += tile_width(rows) * LANES
    while at + 2 * LANES <= values.features:
        sum_tile(values, weights, at, out, rows, 2, narrow)
        at += 2 * LANES
    if at < values.features:
        sum_tile(values, weights, at, out, rows, 1, narrow)


# The height and the dtype become constants in turn, so that the loops above unroll into registers.

cdef inline void tile_of_height(
    const Tokens* tokens, const float* left, float* out, int rows, bint narrow, bint scores
) noexcept nogil:
    if scores:
        score_tile(tokens, left, out, rows, narrow)
    else:
        sum_tiles(tokens, left, out, rows, narrow)


cdef inline void tile_of_dtype(
    const Tokens* tokens, const float* left, float* out, int rows, bint narrow, bint scores
) noexcept nogil:
    if rows == 4:
        tile_of_height(tokens, left, out, 4, narrow, scores)
    elif rows == 3:
        tile_of_height(tokens, left, out, 3, narrow, scores)
    elif rows == 2:
        tile_of_height(tokens, left, out, 2, narrow, scores)
    else:
        tile_of_height(tokens, left, out, 1, narrow, scores)


cdef void score_floats(const Tokens* keys, const float* q, float* scores, int rows) noexcept nogil:
    tile_of_dtype(keys, q, scores, rows, False, True)


cdef void score_halves(const Tokens* keys, const float* q, float* scores, int rows) noexcept nogil:
    tile_of_dtype(keys, q, scores, rows, True, True)


cdef void sum_floats(const Tokens* values, const float* weights, float* sums, int rows) noexcept nogil:
    tile_of_dtype(values, weights, sums, rows, False, False)


cdef void sum_halves(const Tokens* values, const float* weights, float* sums, int rows) noexcept nogil:
    tile_of_dtype(values, weights, sums, rows, True, False)


ctypedef void (*Microkernel)(const Tokens*, const float*, float*, int) noexcept nogil
cdef Microkernel[2] SCORE = [score_floats, score_halves]
cdef Microkernel[2] SUM = [sum_floats, sum_halves]


cdef void run_microkernel(
    Microkernel kernel, const Tokens* tokens, Int rows, const float* left, Int left_stride, float* out, Int out_stride
) noexcept nogil:
    cdef Int height, row = 0
    while row < rows:
        height = tile_height(rows - row)
        kernel(tokens, left + row * left_stride, out + row * out_stride, height)
        row += height


cdef void interleave_queries(const Attention* a, const DecodingRoom* room) noexcept nogil:
    """Scale them, and let the vectors of each tile's rows take turns."""
    cdef Int at, index, height, row = 0, depth = a.keys.depth
    while row < room.block.count:
        height = tile_height(room.block.count - row)
        for index in range(height):
            for at from 0 <= at < depth by LANES:
                store(
                    room.q + row * depth + at * height + index * LANES,
                    load(room.block.rows[row + index].q + at) * query_scale(a),
                )
        row += height


cdef void weigh(
    const Attention* a, const QueryRow* row, float* scores, Int start, Int keys, float* partial, const char* ahead
) noexcept nogil:
    """Turn a row's scores into weights relative to the largest of them."""
    cdef float peak = lane_max(mask_row(a, row, scores, start, keys))
    cdef vf weights, total = zeros(), shift = splat(peak if peak > -INFINITY else 0)
    cdef Int at
    for at from 0 <= at < keys by LANES:
        prefetch(ahead + at * FETCHED_PER_SCORE)
        weights = weight_of(load(scores + at), shift)
        store(scores + at, weights)
        total = total + weights
    partial[0] = peak
    partial[1] = lane_sum(total)


cdef inline const char* keys_after(const Attention* a, Int unit) noexcept nogil:
    """Those to fetch meanwhile. A head's last split is passed over if it is too short to fetch the next one's."""
    unit += 1
    if unit % a.splits and a.keys.columns - unit % a.splits * KEYS_PER_SPLIT < KEYS_PER_SPLIT // 2:
        unit += 1
    cdef Int pair = unit // a.splits // a.query_blocks
    return token(&a.k, pair // a.key_heads, pair % a.key_heads, unit % a.splits * KEYS_PER_SPLIT)


cdef void attend_to_split(const Attention* a, DecodingRoom* room, Int unit) noexcept nogil:
    """Leaves a partial for each row in `room`."""
    cdef const QueryBlock* block = &room.block
    cdef Int start = max(unit % a.splits * KEYS_PER_SPLIT, block.seen.start // LANES * LANES)
    cdef Int row, keys = max(min((unit % a.splits + 1) * KEYS_PER_SPLIT, block.seen.end) - start, 0)
    cdef Int floats = partial_floats(a)
    cdef Int key_stride = a.k.token_stride * a.k.itemsize
    cdef Int value_stride = a.v.token_stride * a.v.itemsize
    cdef const char* v = block.v + start * value_stride
    cdef Tokens tokens = Tokens(block.k + start * key_stride, key_stride, keys, a.keys.depth, v, value_stride)
    cdef float* partial
    run_microkernel(SCORE[a.k.itemsize == 2], &tokens, block.count, room.q, a.keys.depth, room.scores, SCORE_STRIDE)
    cdef const char* ahead = keys_after(a, unit)
    for row in range(block.count):
        partial = room.partials + row * floats
        weigh(a, block.rows + row, room.scores + row * SCORE_STRIDE, start, keys, partial, ahead)
        ahead += keys * FETCHED_PER_SCORE
    cdef Int unfetched = max(key_stride - block.count * FETCHED_PER_SCORE, 0)
    tokens = Tokens(v, value_stride, keys, a.values.columns, ahead, unfetched)
    run_microkernel(
        SUM[a.v.itemsize == 2], &tokens, block.count, room.scores, SCORE_STRIDE, room.partials + PARTIAL_HEADER, floats
    )
    for row in range(block.count):
        partial = room.partials + row * floats
        if may_be_spoiled(a, partial + PARTIAL_HEADER, partial[1]):
            fill_floats(partial + PARTIAL_HEADER, zeros(), a.values.columns)
            add_weighted_values(a, partial + PARTIAL_HEADER, room.scores + row * SCORE_STRIDE, v, keys)


cdef void decode(const Attention* a, Int unit, Worker* worker) noexcept nogil:
    cdef DecodingRoom* room = <DecodingRoom*>worker.scratch
    cdef QueryBlock* block = &room.block
    cdef Int row, number = unit // a.splits, floats = partial_floats(a)
    cdef const float* partial
    if worker.holds != number:
        worker.holds = number
        arrange(a, worker.scratch, room)
        find_block(a, number, block)
        interleave_queries(a, room)
    attend_to_split(a, room, unit)
    cdef Int first_row = number // a.query_blocks * a.group * a.queries + block.first
    for row in range(block.count):
        partial = room.partials + row * floats
        if a.splits == 1:
            finish_row(a, block.rows + row, partial + PARTIAL_HEADER, partial[0], partial[1])
        else:
            copy_floats(a.partials + ((first_row + row) * a.splits + unit % a.splits) * floats, partial, floats)


cdef void merge(const Attention* a, Int index, float* sums) noexcept nogil:
    cdef Int split, _split, at, floats = partial_floats(a), rows = a.group * a.queries
    cdef QueryRow row = query_row(a, index // rows, index % rows)
    cdef const float* partial = a.partials + index * a.splits * floats
    cdef float fade, peak = -INFINITY, total = 0
    for split in range(a.splits):
        peak = max(peak, partial[split * floats])
    fill_floats(sums, zeros(), a.values.columns)
    for _split in range(a.splits):
        fade = lane_max(weight_of(splat(partial[0]), splat(peak if peak > -INFINITY else 0)))
        total += partial[1] * fade
        for at from 0 <= at < (a.values.columns if fade > 0 else 0) by LANES:
            store(sums + at, madd(splat(fade), load(partial + PARTIAL_HEADER + at), load(sums + at)))
        partial += floats
    finish_row(a, &row, sums, peak, total)


cdef void decoding_task(const Attention* a, Int index, Worker* worker) noexcept nogil:
    cdef Int unit, pairs = a.batch * a.key_heads
    cdef Int units = pairs * a.query_blocks * a.splits, rows = pairs * a.group * a.queries
    if index < a.tasks:
        for unit in range(share(units, index, a.tasks), share(units, index + 1, a.tasks)):
            decode(a, unit, worker)
    else:
        for unit in range(share(rows, index - a.tasks, a.merges), share(rows, index - a.tasks + 1, a.merges)):
            merge(a, unit, <float*>worker.scratch)


cdef bint can_decode(const Attention* a) noexcept nogil:
    return a.queries <= MOST_QUERIES and a.keys.depth % LANES == 0 and a.values.columns % LANES == 0


cdef void prepare_decoding(Attention* a, Launch* launch) noexcept nogil:
    cdef Int pairs = a.batch * a.key_heads, rows = a.group * a.queries
    cdef DecodingRoom sizing
    a.splits = max(ceil_div(a.keys.columns, KEYS_PER_SPLIT), 1)
    cdef Int vectors = (a.keys.columns // a.splits + LANES) * (a.keys.depth + a.values.columns) // LANES
    a.tasks = task_count(launch, pairs * a.query_blocks * a.splits, vectors * (min(rows, <Int>QUERY_BLOCK) + 8) // 2)
    a.merges = 0
    if a.splits > 1:
        a.merges = min(task_count(launch, pairs * rows, a.splits * partial_floats(a)), a.tasks)
        launch.wave = a.tasks
    launch.task = <Task>decoding_task
    launch.tasks = a.tasks + a.merges
    launch.scratch = arrange(a, NULL, &sizing)
