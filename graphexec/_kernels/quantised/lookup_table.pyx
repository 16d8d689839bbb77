"""Replaces each byte by its entry in a table."""
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Unrolled, Worker, ceil_div, share, task_count
from ..simd.simd cimport LANES, as_bits, from_bits, load, store, vi

cdef extern from "byte_table.h" nogil:
    enum:
        HAS_BYTE_TABLES
    vi look_up_bytes(const uint8_t* table, vi x)


cdef struct LookUp:
    const uint8_t* x
    const uint8_t* table
    uint8_t* out
    Int size
    # Derived:
    Int tasks


cdef void look_up_part(const LookUp* job, Int index, Worker* worker) noexcept nogil:
    cdef Int lines = ceil_div(job.size, CACHE_LINE), at = share(lines, index, job.tasks) * CACHE_LINE
    cdef Int end = min(share(lines, index + 1, job.tasks) * CACHE_LINE, job.size)
    cdef const uint8_t* x = job.x
    cdef const uint8_t* table = job.table
    cdef uint8_t* out = job.out
    cdef uint64_t eight, entries
    cdef Unrolled i
    while HAS_BYTE_TABLES and at + 4 * LANES <= end:
        store(<float*>(out + at), from_bits(look_up_bytes(table, as_bits(load(<const float*>(x + at))))))
        at += 4 * LANES
    while at + 8 <= end:  # whole words leave the load and store pipes to the table
        memcpy(&eight, x + at, 8)
        entries = 0
        for i in range(8):
            entries |= <uint64_t>table[eight >> 8 * i & 255] << 8 * i
        memcpy(out + at, &entries, 8)
        at += 8
    while at < end:
        out[at] = table[x[at]]
        at += 1


cdef void prepare_look_up(LookUp* job, Launch* launch) noexcept nogil:
    launch.task = <Task>look_up_part
    cdef Int line_cycles = 128 // LANES if HAS_BYTE_TABLES else 64
    launch.tasks = job.tasks = task_count(launch, ceil_div(job.size, CACHE_LINE), line_cycles)


KERNELS = {"LookUp": <size_t>prepare_look_up}
