"""Atomics, floating-point modes and CPUID."""
from libc.stdint cimport int64_t, uint64_t


cdef extern from "processor.h" nogil:
    int64_t atomic_get(const int64_t*)
    void atomic_set(int64_t*, int64_t)
    int64_t atomic_add(int64_t*, int64_t)
    bint atomic_replace(int64_t*, int64_t old, int64_t new)
    bint add_overflows(int64_t, int64_t, int64_t*)
    bint multiply_overflows(int64_t, int64_t, int64_t*)
    void relax()  # in a spin loop

    enum:
        EXACT_FLOATS
        FLUSHED_FLOATS  # denormals are read and written as zero
        FLOAT_STATUS_BITS
    int64_t float_mode()
    void set_float_mode(int64_t)

    bint cpuid(unsigned leaf, unsigned subleaf, unsigned* registers)  # false off x86, and past the last leaf
    uint64_t saved_registers()  # XCR0: the register files that the OS keeps across a context switch


cdef inline void enter_float_mode(int64_t mode) noexcept nogil:
    if float_mode() & ~FLOAT_STATUS_BITS != mode & ~FLOAT_STATUS_BITS:  # a write drains the pipeline
        set_float_mode(mode)
