"""Linear attention. A task keeps some columns of one head's state in L1, and takes them through all the tokens."""
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, load, load_upto, madd, splat, store, store_upto, vf, zeros

cdef enum:
    VECTORS = 4  # independent sums, to hide the latency of each
    COLUMNS = VECTORS * LANES


cdef struct LinearAttention:  # all are dense, in the shapes of the op
    const float* q
    const float* k
    const float* v
    const float* decay
    const float* rate
    const float* past
    float* out
    float* present
    Int batch
    Int tokens
    Int heads
    Int queries
    Int depth
    Int width
    Int delta
    # Derived:
    Int strips  # of COLUMNS, in a head
    Int tasks


cdef inline Int lanes_of(Int columns, Int vector) noexcept nogil:
    return max(columns - vector * LANES, 0)


cdef inline void copy_columns(const float* source, float* target, Int columns) noexcept nogil:
    cdef Int j
    for j in range(ceil_div(columns, LANES)):
        store_upto(target + j * LANES, load_upto(source + j * LANES, lanes_of(columns, j)), lanes_of(columns, j))


cdef inline void recall(const float* state, const float* key, const float* decay, Int depth, vf* sums) noexcept nogil:
    """The key times the state, as that will be after its `decay` if there is one."""
    cdef Int i
    cdef Unrolled j
    cdef vf weight
    for j in range(VECTORS):
        sums[j] = zeros()
    for i in range(depth):
        weight = splat(key[i] * decay[i] if decay else key[i])
        for j in range(VECTORS):
            sums[j] = madd(weight, load(state + i * COLUMNS + j * LANES), sums[j])


cdef inline void update(const LinearAttention* a, float* state, Int row, Int column, Int columns) noexcept nogil:
    cdef const float* key = a.k + row * a.depth
    cdef const float* decay = a.decay + row * a.depth
    cdef const float* value = a.v + row * a.width + column
    cdef Int i, depth = a.depth
    cdef Unrolled j
    cdef vf errors[VECTORS]
    cdef vf weight, kept
    recall(state, key, decay, depth if a.delta else 0, errors)
    for j in range(VECTORS):
        errors[j] = (load_upto(value + j * LANES, lanes_of(columns, j)) - errors[j]) * splat(a.rate[row])
    for i in range(depth):
        weight = splat(key[i])
        kept = splat(decay[i])
        for j in range(VECTORS):
            store(state + j * LANES, madd(weight, errors[j], kept * load(state + j * LANES)))
        state += COLUMNS


cdef void run_strip(const LinearAttention* a, Int head, Int column, float* state) noexcept nogil:
    """`head` counts over the batch."""
    cdef Int columns = min(a.width - column, <Int>COLUMNS)
    cdef Int i, token, row, query
    cdef Unrolled j
    cdef vf sums[VECTORS]
    for i in range(a.depth):
        for j in range(VECTORS):
            sums[j] = load_upto(a.past + (head * a.depth + i) * a.width + column + j * LANES, lanes_of(columns, j))
            store(state + i * COLUMNS + j * LANES, sums[j])
    for token in range(a.tokens):
        row = (head // a.heads * a.tokens + token) * a.heads + head % a.heads
        update(a, state, row, column, columns)
        for query in range(row * a.queries, (row + 1) * a.queries):
            recall(state, a.q + query * a.depth, NULL, a.depth, sums)
            for j in range(VECTORS):
                store_upto(a.out + query * a.width + column + j * LANES, sums[j], lanes_of(columns, j))
    for i in range(a.depth):
        copy_columns(state + i * COLUMNS, a.present + (head * a.depth + i) * a.width + column, columns)


cdef void linear_attention_task(const LinearAttention* a, Int index, Worker* worker) noexcept nogil:
    cdef Int strip, strips = a.batch * a.heads * a.strips
    for strip in range(share(strips, index, a.tasks), share(strips, index + 1, a.tasks)):
        run_strip(a, strip // a.strips, strip % a.strips * COLUMNS, <float*>worker.scratch)


cdef void prepare_linear_attention(LinearAttention* a, Launch* launch) noexcept nogil:
    a.strips = ceil_div(a.width, COLUMNS)
    a.tasks = task_count(launch, a.batch * a.heads * a.strips, (a.tokens + 1) * a.depth * 4 * (2 + a.queries))
    launch.task = <Task>linear_attention_task
    launch.tasks = a.tasks
    launch.scratch = 4 * a.depth * COLUMNS
    launch.flushes = True  # a state decays into denormals


KERNELS = {"LinearAttention": <size_t>prepare_linear_attention}
