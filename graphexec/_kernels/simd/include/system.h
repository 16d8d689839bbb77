/* What the runtime needs of the processor and the operating system. All that differs between them is here. */
#pragma once
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#define SYSTEM static inline __attribute__((unused))

SYSTEM int64_t atomic_get(const int64_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
SYSTEM void atomic_set(int64_t *p, int64_t x) { __atomic_store_n(p, x, __ATOMIC_RELEASE); }
SYSTEM int64_t atomic_add(int64_t *p, int64_t x) { return __atomic_add_fetch(p, x, __ATOMIC_SEQ_CST); }
SYSTEM int atomic_replace(int64_t *p, int64_t old, int64_t x) {
    return __atomic_compare_exchange_n(p, &old, x, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}
SYSTEM int add_overflows(int64_t a, int64_t b, int64_t *sum) { return __builtin_add_overflow(a, b, sum); }
SYSTEM int multiply_overflows(int64_t a, int64_t b, int64_t *product) { return __builtin_mul_overflow(a, b, product); }

SYSTEM int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#ifdef MADV_HUGEPAGE
SYSTEM void advise_huge_pages(void *p, int64_t size) { madvise(p, size, MADV_HUGEPAGE); }
#else
SYSTEM void advise_huge_pages(void *p, int64_t size) {}
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
enum { EXACT_FLOATS = 0x1f80, FLUSHED_FLOATS = 0x9fc0, FLOAT_STATUS_BITS = 0x3f };
SYSTEM void relax(void) { _mm_pause(); }
SYSTEM int64_t float_mode(void) { return _mm_getcsr(); }
SYSTEM void set_float_mode(int64_t mode) { _mm_setcsr(mode); }
SYSTEM int cpuid(unsigned leaf, unsigned subleaf, unsigned *r) {
    return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3);
}
SYSTEM uint64_t saved_registers(void) { unsigned low, high; __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0)); return low; }
#elif defined(__aarch64__)
enum { EXACT_FLOATS = 0, FLUSHED_FLOATS = 1 << 24, FLOAT_STATUS_BITS = 0 };
SYSTEM void relax(void) { __asm__ volatile("isb"); }
SYSTEM int64_t float_mode(void) { int64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
SYSTEM void set_float_mode(int64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { EXACT_FLOATS = 0, FLUSHED_FLOATS = 0, FLOAT_STATUS_BITS = 0 };
SYSTEM void relax(void) {}
SYSTEM int64_t float_mode(void) { return 0; }
SYSTEM void set_float_mode(int64_t mode) {}
#endif

#ifndef __x86_64__
SYSTEM int cpuid(unsigned leaf, unsigned subleaf, unsigned *r) { return 0; }
SYSTEM uint64_t saved_registers(void) { return 0; }
#endif

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
SYSTEM int request_amx(void) { return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0; }
#else
SYSTEM int request_amx(void) { return 0; }
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
SYSTEM int has_arm_feature(int word, int bit, const char *name) { return getauxval(word) >> bit & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
SYSTEM int has_arm_feature(int word, int bit, const char *name) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname(name, &present, &size, NULL, 0) == 0 && present;
}
#else
SYSTEM int has_arm_feature(int word, int bit, const char *name) { return 0; }
#endif
