"""Writes new tokens into a KV cache: into a copy of it, or where it lies."""
from libc.string cimport memset

from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, report_bad_index, share, task_count
from ..simd.simd cimport copy_bytes
from .heads cimport Heads, token


cdef struct UpdateCache:
    Heads past
    Heads added
    Heads out
    const Int* starts  # of the added tokens, in each sequence
    Int starts_stride
    Int in_place
    Int batch
    Int heads
    Int past_tokens
    Int added_tokens
    Int length
    Int token_bytes
    Int tasks  # derived


cdef inline Int written_tokens(const UpdateCache* u) noexcept nogil:
    return u.added_tokens if u.in_place else u.length


cdef void update_head(const UpdateCache* u, Int pair, Int first, Int end, Worker* worker) noexcept nogil:
    """Those of one head's written tokens from `first` to `end`."""
    cdef Int place, batch = pair // u.heads, head = pair % u.heads, start = u.starts[batch * u.starts_stride]
    cdef Int skipped = start if u.in_place else 0
    cdef char* target
    if not 0 <= start <= u.length - u.added_tokens:
        report_bad_index(worker, start + u.added_tokens - 1, u.length)
        return
    for place in range(skipped + first, skipped + end):
        target = token(&u.out, batch, head, place)
        if start <= place < start + u.added_tokens:
            copy_bytes(target, token(&u.added, batch, head, place - start), u.token_bytes)
        elif place < u.past_tokens:
            copy_bytes(target, token(&u.past, batch, head, place), u.token_bytes)
        else:
            memset(target, 0, u.token_bytes)


cdef void update_share(const UpdateCache* u, Int index, Worker* worker) noexcept nogil:
    cdef Int pair, tokens = written_tokens(u), total = u.batch * u.heads * tokens
    cdef Int first = share(total, index, u.tasks), end = share(total, index + 1, u.tasks)
    for pair in range(first // tokens, (end - 1) // tokens + 1):
        update_head(u, pair, max(first - pair * tokens, 0), min(end - pair * tokens, tokens), worker)


cdef void prepare_update_cache(UpdateCache* u, Launch* launch) noexcept nogil:
    launch.task = <Task>update_share
    launch.tasks = u.tasks = task_count(
        launch, u.batch * u.heads * written_tokens(u), 4 + 4 * u.token_bytes // CACHE_LINE
    )


KERNELS = {"UpdateCache": <size_t>prepare_update_cache}
