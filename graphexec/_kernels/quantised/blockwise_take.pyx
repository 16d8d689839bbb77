"""Picks columns of blockwise_gemm's packed weights, so that embeddings which are tied to the logits are held once."""
from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memcpy

from ..gemm.microkernel cimport PANEL
from ..runtime.kernel cimport Int, Launch, Task, Worker, report_bad_index, share, task_count
from .blockwise_gemm cimport BlockWeights


cdef struct BlockwiseTake:
    BlockWeights w
    const int64_t* indices
    Int count
    float* out
    Int tasks  # derived


cdef inline float scale_at(const BlockWeights* w, Int at) noexcept nogil:
    cdef float scale
    cdef uint32_t bits = <uint32_t>(<const uint16_t*>w.scales)[at] << 16 if w.narrow_scales else (
        (<const uint32_t*>w.scales)[at]
    )
    memcpy(&scale, &bits, 4)
    return scale


cdef inline void widen_column(const BlockWeights* w, Int column, float* out, int bits) noexcept nogil:
    cdef Int _, _word, words = w.block * bits // 32, first = column // PANEL * w.blocks * PANEL
    cdef Int at = first + column % PANEL
    cdef const uint32_t* word = <const uint32_t*>w.words + first * words + column % PANEL
    cdef float scale
    cdef int field, zero
    for _ in range(w.blocks):
        scale = scale_at(w, at)
        zero = w.zeros[at] if w.zeros else w.zero
        for _word in range(words):
            for field in range(32 // bits):
                out[field] = (<int>(word[0] >> field * bits & (1 << bits) - 1) - zero) * scale
            out += 32 // bits
            word += PANEL
        at += PANEL


cdef void take_columns(const BlockwiseTake* t, Int task, Worker* worker) noexcept nogil:
    cdef const BlockWeights* w = &t.w
    cdef Int slot, index
    for slot in range(share(t.count, task, t.tasks), share(t.count, task + 1, t.tasks)):
        index = t.indices[slot]
        if not -w.columns <= index < w.columns:
            report_bad_index(worker, index, w.columns)
            return
        index += w.columns if index < 0 else 0
        if w.bits == 4:
            widen_column(w, index, t.out + slot * w.blocks * w.block, 4)
        else:
            widen_column(w, index, t.out + slot * w.blocks * w.block, 8)


cdef void prepare_blockwise_take(BlockwiseTake* t, Launch* launch) noexcept nogil:
    launch.task = <Task>take_columns
    launch.tasks = t.tasks = task_count(launch, t.count, 4 * t.w.blocks * t.w.block)


KERNELS = {"BlockwiseTake": <size_t>prepare_blockwise_take}
