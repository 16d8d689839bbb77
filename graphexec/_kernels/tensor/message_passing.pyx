"""Adds a weighted row of a table to a row of the result, for each edge of a graph.

A task owns some rows of the result, and goes through all the edges in order. So results never vary.
"""
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, report_bad_index, share, task_count
from ..simd.simd cimport LANES, load_upto, madd, prefetch_near, splat, store_upto, vf

cdef enum:
    BLOCK = 1024  # edges, of which a task lists its own at once
    AHEAD = 6  # edges; the hardware cannot guess where their rows are
    FETCHED_FLOATS = 128  # of each row, after which it can


cdef struct SumMessages:
    float* out  # holds the original already
    Int nodes
    const Int* targets
    const float* table
    Int table_rows
    const Int* sources
    const float* weights  # (edges, heads), or NULL
    Int edges
    Int heads
    Int features
    # Derived:
    Int tasks


cdef struct Message:
    float* target
    const float* source
    Int edge


cdef inline Int list_messages(
    const SumMessages* s, Int first, Int index, Message* messages, Worker* worker
) noexcept nogil:
    """Those of a block of edges that go to the task's rows. Returns how many, or -1 after a bad index."""
    cdef Int low = share(s.nodes, index, s.tasks), owned = share(s.nodes, index + 1, s.tasks) - low
    cdef Int edge, source, target, count = 0
    for edge in range(first, min(first + BLOCK, s.edges)):
        source = s.sources[edge] + (s.table_rows if s.sources[edge] < 0 else 0)
        target = s.targets[edge] + (s.nodes if s.targets[edge] < 0 else 0)
        if <size_t>source >= <size_t>s.table_rows:
            report_bad_index(worker, s.sources[edge], s.table_rows)
            return -1
        if <size_t>target >= <size_t>s.nodes:
            report_bad_index(worker, s.targets[edge], s.nodes)
            return -1
        messages[count] = Message(s.out + target * s.features, s.table + source * s.features, edge)
        count += <size_t>(target - low) < <size_t>owned  # a branch would be mispredicted half the time
    return count


cdef inline void fetch(const Message* message, Int features) noexcept nogil:
    cdef Int at
    for at from 0 <= at < min(features, <Int>FETCHED_FLOATS) by CACHE_LINE // 4:
        prefetch_near(message.source + at)
        prefetch_near(message.target + at)


cdef inline void deliver(const SumMessages* s, Message message, Int width) noexcept nogil:
    cdef Int head, at
    cdef vf weight, total
    for head in range(s.heads):
        weight = splat(s.weights[message.edge * s.heads + head] if s.weights else 1)
        for at from 0 <= at < width by LANES:
            total = madd(weight, load_upto(message.source + at, width - at), load_upto(message.target + at, width - at))
            store_upto(message.target + at, total, width - at)
        message.source += width
        message.target += width


cdef void sum_messages_part(const SumMessages* arguments, Int index, Worker* worker) noexcept nogil:
    cdef SumMessages s = arguments[0]  # a copy, which no store can alias
    cdef Message* messages = <Message*>worker.scratch
    cdef Int first, count, i, width = s.features // s.heads
    for first from 0 <= first < s.edges by BLOCK:
        count = list_messages(&s, first, index, messages, worker)
        if count < 0:
            return
        for i in range(count):
            if i + AHEAD < count:
                fetch(messages + i + AHEAD, s.features)
            deliver(&s, messages[i], width)


cdef void prepare_sum_messages(SumMessages* s, Launch* launch) noexcept nogil:
    s.tasks = min(task_count(launch, s.edges if s.heads else 0, 4 * ceil_div(s.features, LANES)), launch.threads)
    launch.task, launch.tasks, launch.scratch = <Task>sum_messages_part, s.tasks, BLOCK * sizeof(Message)


KERNELS = {"SumMessages": <size_t>prepare_sum_messages}
