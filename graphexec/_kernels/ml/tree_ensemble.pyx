"""Finds each row's leaf in each tree, and combines the leaves' votes in the trees' order.

A feature is read as a key: an unsigned integer on a circle, in the order of the floats, with the NaNs between the two
infinities. So every comparison is `key - low > span`, whichever way NaN goes. There are two ways to find leaves, which
give the same bits:

- A walk follows several paths at once without branches, at about 2 cycles a level.
- A sweep ranks the features of a block of rows as bytes, and then visits every split of a tree once, with a row in
  each byte of a vector. It suits trees of up to 256 leaves, at about a cycle for each split and vector.

cpu/weights/trees.py packs the tables.
"""
from libc.math cimport NAN
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES, as_bits, from_bits, load, splat_int, store, vi


cdef extern from "byte_lanes.h" nogil:
    vi advance_bytes(vi state, vi at, vi x, vi cut, vi to)  # in each byte: `to` if state == at and x > cut, else state


ctypedef fused Key:  # as wide as the floats
    uint32_t
    uint64_t

ctypedef fused Leaf:
    uint8_t
    uint32_t

cdef enum:
    WALKERS = 8  # paths in flight, each in a register. A level's chain of loads takes about 15 cycles
    LEVELS_PER_CHECK = 4  # between two looks at whether every walker has arrived
    MOST_WALKED_ROWS = 512  # in a block, which pays once to bring each tree into the cache
    SWEPT_VECTORS = 4
    SWEPT_ROWS = SWEPT_VECTORS * 4 * LANES

cdef enum:  # the keys of a node. A leaf spans every key, is its own child, and has its number for LOW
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
    const Int* depths  # of each tree
    LeafVotes votes
    Int cycles  # for a row


cdef struct TreeSweep:  # all zero if the trees are too large
    const char* columns
    Int column_count
    const char* spans  # each column's in Eytzinger's order, from index 1
    const int32_t* steps  # each tree's splits in preorder
    const Int* first_steps  # of each tree, and the end
    const Int* first_leaves
    LeafVotes votes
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


cdef inline void descend(const Key* nodes, Key* at, Int depth, const Key* x, Int stride) noexcept nogil:
    """Move each walker from its node to a leaf. Their rows lie `stride` apart."""
    cdef const Key* node
    cdef Key spans = 0
    cdef Int _level
    cdef Unrolled w
    while depth > 0 and spans != <Key>-1:
        for _level in range(min(depth, <Int>LEVELS_PER_CHECK)):
            for w in range(WALKERS):
                node = nodes + <size_t>at[w] * NODE_KEYS
                at[w] = node[CHILD] + (<Key>(key_of(x[w * stride + node[FEATURE]]) - node[LOW]) > node[SPAN])
        depth -= LEVELS_PER_CHECK
        spans = <Key>-1
        for w in range(WALKERS):
            spans &= nodes[<size_t>at[w] * NODE_KEYS + SPAN]


cdef void walk_rows(const TreeEnsemble* e, const Key* x, Int count, double* totals, uint32_t* leaves) noexcept nogil:
    """A row to each walker. `count` is a multiple of them."""
    cdef const Key* nodes = <const Key*>e.walk.nodes
    cdef Key at[WALKERS]
    cdef Int tree, row, stride = e.row_stride
    cdef Unrolled w
    for tree in range(e.trees):
        for row from 0 <= row < count by WALKERS:
            for w in range(WALKERS):
                at[w] = tree
            descend(nodes, at, e.walk.depths[tree], x + row * stride, stride)
            for w in range(WALKERS):
                leaves[row + w] = nodes[<size_t>at[w] * NODE_KEYS + LOW]
        vote(e, &e.walk.votes, 0, leaves, count, totals, e.targets)


cdef void walk_trees(const TreeEnsemble* e, const Key* x, double* totals, uint32_t* leaves) noexcept nogil:
    """A tree to each walker, for one row."""
    cdef const Key* nodes = <const Key*>e.walk.nodes
    cdef Key at[WALKERS]
    cdef Int tree, depth, last = e.trees - 1
    cdef Unrolled w
    for tree from 0 <= tree <= last by WALKERS:
        depth = 0
        for w in range(WALKERS):
            at[w] = min(tree + w, last)
            depth = max(depth, e.walk.depths[at[w]])
        descend(nodes, at, depth, x, 0)
        for w in range(WALKERS):
            leaves[tree + w] = nodes[<size_t>at[w] * NODE_KEYS + LOW]
    vote(e, &e.walk.votes, 0, leaves, e.trees, totals, 0)


cdef void rank_rows(const TreeEnsemble* e, const Key* x, Int count, int8_t* ranks) noexcept nogil:
    """For each column and row, how many of the column's ranges the row is outside of, less 128."""
    cdef const Key* column
    cdef const Key* spans
    cdef Key distances[WALKERS]
    cdef size_t at[WALKERS]
    cdef Int index, start, row, _level, stride = e.row_stride
    cdef Unrolled w
    for start from 0 <= start < count by WALKERS:
        row = min(start, count - WALKERS)
        for index in range(e.sweep.column_count):
            column = <const Key*>e.sweep.columns + index * COLUMN_KEYS
            spans = <const Key*>e.sweep.spans + column[FIRST_SPAN]
            for w in range(WALKERS):
                distances[w] = key_of(x[(row + w) * stride + column[COLUMN_FEATURE]]) ^ column[FLIP]
                distances[w] -= column[ORIGIN]
                at[w] = 1
            for _level in range(<Int>column[HEIGHT]):
                for w in range(WALKERS):
                    at[w] += at[w] + (distances[w] > spans[at[w]])
            for w in range(WALKERS):
                ranks[index * SWEPT_ROWS + row + w] = <int8_t>(at[w] - (<size_t>1 << column[HEIGHT]) - 128)


cdef void sweep_rows(const TreeEnsemble* e, const int8_t* ranks, Int count, double* totals) noexcept nogil:
    """A row's state is the first leaf of the subtree that it has reached, so only going outside a range changes it."""
    cdef uint8_t leaves[SWEPT_ROWS]
    cdef vi states[SWEPT_VECTORS]
    cdef vi cut, from_leaf, to_leaf
    cdef const int32_t* step
    cdef const float* column
    cdef Int tree, index
    cdef Unrolled v
    for tree in range(e.trees):
        for v in range(SWEPT_VECTORS):
            states[v] = splat_int(0)
        for index in range(e.sweep.first_steps[tree], e.sweep.first_steps[tree + 1]):
            step = e.sweep.steps + index * STEP_WORDS
            column = <const float*>(ranks + <Int>step[COLUMN] * SWEPT_ROWS)
            cut = splat_int(step[CUT])
            from_leaf = splat_int(step[FROM_LEAF])
            to_leaf = splat_int(step[TO_LEAF])
            for v in range(SWEPT_VECTORS):
                states[v] = advance_bytes(states[v], from_leaf, as_bits(load(column + v * LANES)), cut, to_leaf)
        for v in range(SWEPT_VECTORS):
            store(<float*>leaves + v * LANES, from_bits(states[v]))
        vote(e, &e.sweep.votes, e.sweep.first_leaves[tree], <const uint8_t*>leaves, count, totals, e.targets)


cdef inline void add_votes(const TreeEnsemble* e, const Key* x, Int count, double* totals, char* spare) noexcept nogil:
    cdef Int row, together = count - count % WALKERS
    if e.sweeps and together and sweep_cycles(e, count) < count * e.walk.cycles:
        rank_rows(e, x, count, <int8_t*>spare)
        sweep_rows(e, <const int8_t*>spare, count, totals)
        return
    if together:
        walk_rows(e, x, together, totals, <uint32_t*>spare)
    for row in range(together, count):
        walk_trees(e, x + row * e.row_stride, totals + row * e.targets, <uint32_t*>spare)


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
    cdef Int first, count, at
    for first from share(units, index, e.tasks) * e.unit <= first < end by e.block:
        count = min(end - first, e.block)
        for at in range(count * e.targets):
            totals[at] = 0 if e.aggregate == SUM else NAN
        if e.itemsize == 4:
            add_votes(e, <const uint32_t*>e.x + first * e.row_stride, count, totals, spare)
        else:
            add_votes(e, <const uint64_t*>e.x + first * e.row_stride, count, totals, spare)
        store_block(e, totals, first, count)


cdef inline Int totals_bytes(const TreeEnsemble* e) noexcept nogil:
    return round_up(min(e.block, e.rows) * e.targets * 8, CACHE_LINE)


cdef inline Int sweep_cycles(const TreeEnsemble* e, Int rows) noexcept nogil:
    return e.sweep.step_count * SWEPT_VECTORS + rows * e.sweep.cycles


cdef void prepare_tree_ensemble(TreeEnsemble* e, Launch* launch) noexcept nogil:
    cdef Int swept = min(e.rows, <Int>SWEPT_ROWS)
    cdef Int rounds = ceil_div(ceil_div(e.rows, SWEPT_ROWS), launch.threads)
    cdef Int walked = ceil_div(e.rows, launch.threads)
    cdef Int cached_rows = l2_bytes // 2 // max(e.row_stride * e.itemsize + e.targets * 8, 1)
    e.sweeps = e.sweep.step_count and rounds * sweep_cycles(e, swept) < walked * e.walk.cycles
    if e.sweeps:
        e.unit = SWEPT_ROWS
        e.block = SWEPT_ROWS
        e.tasks = task_count(launch, ceil_div(e.rows, e.unit), sweep_cycles(e, swept))
    else:
        e.unit = WALKERS if walked >= WALKERS else 1
        e.block = min(round_up(cached_rows + 1, WALKERS), <Int>MOST_WALKED_ROWS)
        e.tasks = task_count(launch, ceil_div(e.rows, e.unit), e.unit * e.walk.cycles)
        e.tasks = min(e.tasks, round_up(ceil_div(e.rows, e.block), launch.threads))
    launch.task = <Task>predict
    launch.tasks = e.tasks
    launch.scratch = totals_bytes(e) + max(
        4 * max(e.block, e.trees + WALKERS), e.sweeps * e.sweep.column_count * SWEPT_ROWS
    )


KERNELS = {"TreeEnsemble": <size_t>prepare_tree_ensemble}
