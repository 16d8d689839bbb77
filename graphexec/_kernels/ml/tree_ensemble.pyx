"""Finds each row's leaf in each tree, and combines the leaves' votes in the trees' order.

A feature is read as a key: an unsigned integer on a circle, in the order of the floats, with the NaNs between the two
infinities. So every comparison is `key - low > span`, whichever way NaN goes. There are two ways to find leaves, which
give the same bits:

- A walk follows many paths at once, without branches, at about 5 cycles a level.
- A sweep ranks the features of a block of rows as bytes, and then visits every split of a tree once, with a row in
  each byte of a vector. It takes about 2 cycles for each split and vector, and tells 256 leaves apart. Of larger trees
  it takes the top levels, the crown, and a walk takes the rest.

cpu/weights/trees.py packs the tables.
"""
from libc.math cimport NAN
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport (
    CACHE_LINE, LEAST_TASK_CYCLES, MOST_TASK_CYCLES, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share,
    task_count,
)
from ..simd.simd cimport LANES, as_bits, from_bits, load, opaque, prefetch_near, splat_int, store, vi


cdef extern from "byte_lanes.h" nogil:
    vi advance_bytes(vi state, vi at, vi x, vi cut, vi to)  # in each byte: `to` if state == at and x < cut, else state


ctypedef fused Key:  # as wide as the floats
    uint32_t
    uint64_t

ctypedef fused Leaf:
    uint8_t
    uint32_t

cdef enum:
    TEAM = 8  # of walkers, each in a register. A level is a chain of about 15 cycles
    FEWEST_WALKED_ROWS = 64  # that go through a tree together. Fewer would wait for its nodes
    MOST_WALKED_ROWS = 512  # in a block, which pays once to bring each tree into the cache
    MOST_WALKED_TREES = 128  # for one row. A level of them takes about as long as a read from memory
    SEARCHES = 4  # in flight, each in two registers
    SWEPT_TREES = 4  # that vote together
    SWEPT_VECTORS = 4
    SWEPT_ROWS = SWEPT_VECTORS * 4 * LANES

cdef enum:  # the keys of a node. A leaf spans every key, and is its own child
    LOW
    SPAN
    FEATURE
    CHILD  # for keys inside the range; the next node is for the others
    NODE_KEYS

cdef enum:  # the keys of a column: the comparisons of one feature whose ranges share an end
    COLUMN_FEATURE
    FLIP  # all ones where that is the upper end
    ORIGIN
    HEIGHT  # of the search tree of their spans
    FIRST_SPAN
    COLUMN_KEYS

cdef enum:  # the words of a step of a sweep. All but the first hold one byte four times
    COLUMN
    CUT
    FROM_LEAF
    TO_LEAF
    STEP_WORDS


cpdef enum Crown:
    LEVELS = 7  # one more would cost more in ranks than it spared the walk


cpdef enum Aggregate:
    SUM
    MINIMUM
    MAXIMUM


cdef struct LeafVotes:
    const Int* starts  # of each leaf's entries; null if each has one
    const int32_t* targets  # null if there is one target too
    const double* weights


cdef struct TreeWalk:
    const char* nodes  # the roots come first
    Int nbytes
    Int depth
    Int usual_depth  # levels that are walked without a check
    LeafVotes votes  # by node
    Int cycles  # for a row


cdef struct TreeSweep:  # all zero if there are no splits
    const char* columns
    Int column_count
    const char* spans  # each column's in Eytzinger's order, from index 1
    const int32_t* steps  # each tree's splits in preorder
    const Int* first_steps  # of each tree, and the end
    const Int* first_leaves
    LeafVotes votes
    const uint32_t* exits  # the walk's node for each leaf of the crowns; null if the trees are swept whole
    Int step_count
    Int cycles  # for a row, beside the steps


cdef struct TreeEnsemble:
    const char* x
    Int rows
    Int row_stride
    Int itemsize
    char* out
    Int targets
    Int trees
    Int aggregate
    double divisor
    const double* base
    TreeWalk walk
    TreeSweep sweep
    uint32_t* leaves  # one for each tree, where threads share a single row
    # Derived:
    Int sweeps
    Int unit  # of rows, that tasks share out
    Int block
    Int tasks


cdef inline Key key_of(Key bits) noexcept nogil:
    if Key is uint32_t:
        return bits ^ <Key>(<int32_t>bits >> 31) >> 1
    else:
        return bits ^ <Key>(<int64_t>bits >> 63) >> 1


cdef inline void vote(
    const TreeEnsemble* e, const LeafVotes* votes, Int first, const Leaf* leaves, Int count, double* totals, Int stride
) noexcept nogil:
    """Add the votes of `count` leaves, numbered from `first`, to rows of `totals` that lie `stride` apart."""
    cdef const double* weights = votes.weights
    cdef const int32_t* targets = votes.targets
    cdef const Int* starts = votes.starts
    cdef Int i, entry, aggregate = e.aggregate
    cdef double total
    if not targets and stride:
        for i in range(count):
            totals[i] += weights[first + leaves[i]]
    elif not targets:
        total = totals[0]
        for i in range(count):
            total += weights[first + leaves[i]]
        totals[0] = total
    elif not starts:
        for i in range(count):
            totals[i * stride + targets[first + leaves[i]]] += weights[first + leaves[i]]
    else:
        for i in range(count):
            for entry in range(starts[first + leaves[i]], starts[first + leaves[i] + 1]):
                combine(aggregate, totals + i * stride + targets[entry], weights[entry])


cdef inline void combine(Int aggregate, double* total, double weight) noexcept nogil:
    """A minimum or a maximum begins as NaN."""
    if aggregate == SUM:
        total[0] += weight
    elif total[0] != total[0] or (weight < total[0] if aggregate == MINIMUM else weight > total[0]):
        total[0] = weight


cdef inline const Key* node_at(const Key* nodes, uint32_t at) noexcept nogil:
    return nodes + <size_t>at * NODE_KEYS


cdef inline uint32_t next_node(const Key* nodes, uint32_t at, const Key* x) noexcept nogil:
    cdef const Key* node = node_at(nodes, at)
    return node[CHILD] + (<Key>(key_of(x[node[FEATURE]]) - node[LOW]) > node[SPAN])


cdef inline bint step_down(const Key* nodes, uint32_t* at, const Key* x) noexcept nogil:
    """Whether the walker moved. A prefetch, unlike a load, holds up nothing behind it."""
    cdef uint32_t before = at[0]
    at[0] = next_node(nodes, before, x)
    prefetch_near(node_at(nodes, at[0]))
    return at[0] != before


cdef inline void walk_team(const Key* nodes, uint32_t* at, Int levels, const Key* x, Int stride) noexcept nogil:
    cdef uint32_t own[TEAM]
    cdef Int _level
    cdef Unrolled w
    for w in range(TEAM):
        own[w] = at[w]
    for _level in range(levels):
        for w in range(TEAM):
            own[w] = next_node(nodes, own[w], x + w * stride)
    for w in range(TEAM):
        at[w] = own[w]


cdef inline void descend(
    const TreeWalk* walk, uint32_t* at, Int count, Int level, const Key* x, Int stride
) noexcept nogil:
    """Move `count` walkers from their nodes at `level` to leaves. Their rows lie `stride` apart.

    Unless the nodes fit the cache, all walkers take turns at each level, so that their waits overlap. Past the usual
    depth, they drop out as they arrive.
    """
    cdef const Key* nodes = <const Key*>walk.nodes
    cdef uint32_t moving[MOST_WALKED_ROWS]
    cdef Int walker, index, moved, _level
    cdef Int teamed = count - count % TEAM if walk.nbytes <= l2_bytes // 2 else 0
    for walker from 0 <= walker < teamed by TEAM:
        walk_team(nodes, at + walker, walk.usual_depth - level, x + walker * stride, stride)
    for _level in range(level, walk.usual_depth):
        for walker in range(teamed, count):
            step_down(nodes, at + walker, x + walker * stride)
    for walker in range(count):
        moving[walker] = walker
    for _level in range(max(level, walk.usual_depth), walk.depth):
        moved = 0
        for index in range(count):
            walker = moving[index]
            moving[moved] = walker
            moved += step_down(nodes, at + walker, x + walker * stride)
        count = moved


cdef void walk_rows(const TreeEnsemble* e, const Key* x, Int count, double* totals) noexcept nogil:
    """A row to each walker."""
    cdef uint32_t leaves[MOST_WALKED_ROWS]
    cdef Int tree, row
    for tree in range(e.trees):
        for row in range(count):
            leaves[row] = tree
        descend(&e.walk, leaves, count, 0, x, e.row_stride)
        vote(e, &e.walk.votes, 0, <const uint32_t*>leaves, count, totals, e.targets)


cdef void walk_trees(const TreeWalk* walk, const Key* x, Int first, Int end, uint32_t* leaves) noexcept nogil:
    """A tree to each walker, for one row."""
    cdef Int tree
    for tree in range(first, end):
        leaves[tree] = tree
    for tree from first <= tree < end by MOST_WALKED_TREES:
        descend(walk, leaves + tree, min(end - tree, <Int>MOST_WALKED_TREES), 0, x, 0)


cdef void rank_column(
    const Key* column, const Key* spans, const Key* x, Int stride, Int count, int8_t* ranks
) noexcept nogil:
    """For each row, 127 less the count of the column's ranges that it is outside of."""
    cdef Key distances[SEARCHES]
    cdef size_t at[SEARCHES]
    cdef Int start, row, _level
    cdef Unrolled s
    for start from 0 <= start < count by SEARCHES:
        row = min(start, count - SEARCHES)
        for s in range(SEARCHES):
            distances[s] = (key_of(x[(row + s) * stride]) ^ column[FLIP]) - column[ORIGIN]
            at[s] = 1
        for _level in range(<Int>column[HEIGHT]):
            for s in range(SEARCHES):
                at[s] = <size_t>opaque(<void*>(2 * at[s])) + (distances[s] > spans[at[s]])  # as an add with carry
        for s in range(SEARCHES):
            ranks[row + s] = <int8_t>(127 + (<size_t>1 << column[HEIGHT]) - at[s])


cdef inline void sweep_tree(const TreeSweep* sweep, Int tree, const int8_t* ranks, uint8_t* leaves) noexcept nogil:
    """A row's state is the first leaf of the subtree that it has reached, so only going outside a range changes it."""
    cdef vi states[SWEPT_VECTORS]
    cdef vi cut, from_leaf, to_leaf
    cdef const int32_t* step
    cdef const float* column
    cdef Int index
    cdef Unrolled v
    for v in range(SWEPT_VECTORS):
        states[v] = splat_int(0)
    for index in range(sweep.first_steps[tree], sweep.first_steps[tree + 1]):
        step = sweep.steps + index * STEP_WORDS
        column = <const float*>opaque(ranks + <Int>step[COLUMN] * SWEPT_ROWS)
        cut = splat_int(step[CUT])
        from_leaf = splat_int(step[FROM_LEAF])
        to_leaf = splat_int(step[TO_LEAF])
        for v in range(SWEPT_VECTORS):
            states[v] = advance_bytes(states[v], from_leaf, as_bits(load(column + v * LANES)), cut, to_leaf)
    for v in range(SWEPT_VECTORS):
        store(<float*>leaves + v * LANES, from_bits(states[v]))


cdef void sweep_rows(const TreeEnsemble* e, const int8_t* ranks, Int count, double* totals) noexcept nogil:
    cdef const TreeSweep* sweep = &e.sweep
    cdef uint8_t leaves[SWEPT_TREES][SWEPT_ROWS]
    cdef const double* weights[SWEPT_TREES]
    cdef Int first, tree, row, together = 0 if sweep.votes.targets else e.trees - e.trees % SWEPT_TREES
    cdef double total
    cdef Unrolled t
    for first from 0 <= first < together by SWEPT_TREES:
        for t in range(SWEPT_TREES):
            sweep_tree(sweep, first + t, ranks, leaves[t])
            weights[t] = <const double*>opaque(sweep.votes.weights + sweep.first_leaves[first + t])
        for row in range(count):
            total = totals[row]
            for t in range(SWEPT_TREES):
                total += weights[t][leaves[t][row]]
            totals[row] = total
    for tree in range(together, e.trees):
        sweep_tree(sweep, tree, ranks, leaves[0])
        vote(e, &sweep.votes, sweep.first_leaves[tree], <const uint8_t*>leaves[0], count, totals, e.targets)


cdef void sweep_crowns(
    const TreeEnsemble* e, const int8_t* ranks, const Key* x, Int count, double* totals
) noexcept nogil:
    cdef uint8_t ends[SWEPT_ROWS]
    cdef uint32_t leaves[SWEPT_ROWS]
    cdef const uint32_t* exits
    cdef Int tree, row
    for tree in range(e.trees):
        sweep_tree(&e.sweep, tree, ranks, ends)
        exits = e.sweep.exits + e.sweep.first_leaves[tree]
        for row in range(count):
            leaves[row] = exits[ends[row]]
            prefetch_near(node_at(<const Key*>e.walk.nodes, leaves[row]))
        descend(&e.walk, leaves, count, <Int>LEVELS, x, e.row_stride)
        vote(e, &e.walk.votes, 0, <const uint32_t*>leaves, count, totals, e.targets)


cdef inline void add_votes(const TreeEnsemble* e, const Key* x, Int count, double* totals, char* spare) noexcept nogil:
    cdef const Key* column
    cdef const Key* spans = <const Key*>e.sweep.spans
    cdef int8_t* ranks = <int8_t*>spare
    cdef Int index
    if e.sweeps and count >= SEARCHES and sweep_cycles(e, count) < count * e.walk.cycles:
        for index in range(e.sweep.column_count):
            column = <const Key*>e.sweep.columns + index * COLUMN_KEYS
            rank_column(column, spans + column[FIRST_SPAN], x + column[COLUMN_FEATURE], e.row_stride, count, ranks)
            ranks += SWEPT_ROWS
        if e.sweep.exits:
            sweep_crowns(e, <const int8_t*>spare, x, count, totals)
        else:
            sweep_rows(e, <const int8_t*>spare, count, totals)
    elif count >= FEWEST_WALKED_ROWS:
        walk_rows(e, x, count, totals)
    else:
        for index in range(count):
            walk_trees(&e.walk, x + index * e.row_stride, 0, e.trees, <uint32_t*>spare)
            vote(e, &e.walk.votes, 0, <const uint32_t*>spare, e.trees, totals + index * e.targets, 0)


cdef inline void clear_block(const TreeEnsemble* e, double* totals, Int count) noexcept nogil:
    cdef Int at
    for at in range(count * e.targets):
        totals[at] = 0 if e.aggregate == SUM else NAN


cdef void store_block(const TreeEnsemble* e, const double* totals, Int first, Int count) noexcept nogil:
    cdef Int row, target, at
    cdef double total
    for target in range(e.targets):
        for row in range(count):
            total = totals[row * e.targets + target]
            total = (total if e.aggregate == SUM or total == total else 0) / e.divisor + e.base[target]
            at = (first + row) * e.targets + target
            if e.itemsize == 4:
                (<float*>e.out)[at] = total
            else:
                (<double*>e.out)[at] = total


cdef void predict(const TreeEnsemble* e, Int index, Worker* worker) noexcept nogil:
    cdef double* totals = <double*>worker.scratch
    cdef char* spare = worker.scratch + totals_bytes(e)
    cdef Int units = ceil_div(e.rows, e.unit)
    cdef Int end = min(share(units, index + 1, e.tasks) * e.unit, e.rows)
    cdef Int first, count
    for first from share(units, index, e.tasks) * e.unit <= first < end by e.block:
        count = min(end - first, e.block)
        clear_block(e, totals, count)
        if e.itemsize == 4:
            add_votes(e, <const uint32_t*>e.x + first * e.row_stride, count, totals, spare)
        else:
            add_votes(e, <const uint64_t*>e.x + first * e.row_stride, count, totals, spare)
        store_block(e, totals, first, count)


cdef void predict_one_row(const TreeEnsemble* e, Int index, Worker* worker) noexcept nogil:
    """The tasks of the first wave share the trees, and one more adds their votes."""
    cdef double* totals = <double*>worker.scratch
    cdef Int first = share(e.trees, index, e.tasks), end = share(e.trees, index + 1, e.tasks)
    if index == e.tasks:
        clear_block(e, totals, 1)
        vote(e, &e.walk.votes, 0, <const uint32_t*>e.leaves, e.trees, totals, 0)
        store_block(e, totals, 0, 1)
    elif e.itemsize == 4:
        walk_trees(&e.walk, <const uint32_t*>e.x, first, end, e.leaves)
    else:
        walk_trees(&e.walk, <const uint64_t*>e.x, first, end, e.leaves)


cdef inline Int totals_bytes(const TreeEnsemble* e) noexcept nogil:
    return round_up(min(e.block, e.rows) * e.targets * 8, CACHE_LINE)


cdef inline Int sweep_cycles(const TreeEnsemble* e, Int rows) noexcept nogil:
    return 2 * e.sweep.step_count * SWEPT_VECTORS + rows * e.sweep.cycles


cdef void prepare_tree_ensemble(TreeEnsemble* e, Launch* launch) noexcept nogil:
    cdef Int swept = min(e.rows, <Int>SWEPT_ROWS)
    cdef Int rounds = ceil_div(ceil_div(e.rows, SWEPT_ROWS), launch.threads)
    cdef Int walked = ceil_div(e.rows, launch.threads)
    cdef Int cached_rows = l2_bytes // 2 // max(e.row_stride * e.itemsize + e.targets * 8, 1)
    cdef Int parts = min(launch.threads, e.walk.cycles // LEAST_TASK_CYCLES)
    e.sweeps = e.sweep.step_count and rounds * sweep_cycles(e, swept) < walked * e.walk.cycles
    if e.sweeps:
        e.unit = SWEPT_ROWS
        e.block = SWEPT_ROWS
        e.tasks = task_count(launch, ceil_div(e.rows, e.unit), sweep_cycles(e, swept))
    else:
        e.unit = 1
        e.block = min(cached_rows + 1, <Int>MOST_WALKED_ROWS)
        e.tasks = task_count(launch, e.rows, e.walk.cycles)
        if e.block * e.walk.cycles < MOST_TASK_CYCLES:  # smaller tasks would each fetch every tree again
            e.tasks = min(e.tasks, round_up(ceil_div(e.rows, e.block), launch.threads))
    launch.task = <Task>predict
    launch.tasks = e.tasks
    launch.scratch = totals_bytes(e) + max(4 * e.trees, e.sweeps * e.sweep.column_count * SWEPT_ROWS)
    if e.rows == 1 and parts > 1:
        e.tasks = parts
        launch.task = <Task>predict_one_row
        launch.tasks = e.tasks + 1
        launch.wave = e.tasks


KERNELS = {"TreeEnsemble": <size_t>prepare_tree_ensemble}
