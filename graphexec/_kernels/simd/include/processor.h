/* What the runtime needs of the processor, on any operating system. */
#pragma once
#include <stdint.h>
#define PROCESSOR static inline __attribute__((unused))

PROCESSOR int64_t atomic_get(const int64_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
PROCESSOR void atomic_set(int64_t *p, int64_t x) { __atomic_store_n(p, x, __ATOMIC_RELEASE); }
PROCESSOR int64_t atomic_add(int64_t *p, int64_t x) { return __atomic_add_fetch(p, x, __ATOMIC_SEQ_CST); }
PROCESSOR int atomic_replace(int64_t *p, int64_t old, int64_t x) {
    return __atomic_compare_exchange_n(p, &old, x, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}
PROCESSOR int add_overflows(int64_t a, int64_t b, int64_t *sum) { return __builtin_add_overflow(a, b, sum); }
PROCESSOR int multiply_overflows(int64_t a, int64_t b, int64_t *out) { return __builtin_mul_overflow(a, b, out); }

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
enum { EXACT_FLOATS = 0x1f80, FLUSHED_FLOATS = 0x9fc0, FLOAT_STATUS_BITS = 0x3f };
PROCESSOR void relax(void) { _mm_pause(); }
PROCESSOR int64_t float_mode(void) { return _mm_getcsr(); }
PROCESSOR void set_float_mode(int64_t mode) { _mm_setcsr(mode); }
PROCESSOR int cpuid(unsigned leaf, unsigned subleaf, unsigned *r) {
    return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3);
}
PROCESSOR uint64_t saved_registers(void) { unsigned low, high; __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0)); return low; }
#elif defined(__aarch64__)
enum { EXACT_FLOATS = 0, FLUSHED_FLOATS = 1 << 24, FLOAT_STATUS_BITS = 0 };
PROCESSOR void relax(void) { __asm__ volatile("isb"); }
PROCESSOR int64_t float_mode(void) { int64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
PROCESSOR void set_float_mode(int64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { EXACT_FLOATS = 0, FLUSHED_FLOATS = 0, FLOAT_STATUS_BITS = 0 };
PROCESSOR void relax(void) {}
PROCESSOR int64_t float_mode(void) { return 0; }
PROCESSOR void set_float_mode(int64_t mode) {}
#endif

#ifndef __x86_64__
PROCESSOR int cpuid(unsigned leaf, unsigned subleaf, unsigned *r) { return 0; }
PROCESSOR uint64_t saved_registers(void) { return 0; }
#endif
