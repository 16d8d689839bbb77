/* The prefetch for writing, which takes a cache line away from other cores. */
#pragma once
#include "simd.h"

#if defined(TIER_AVX512) || defined(TIER_AVX2) /* the builtin would need a flag that Haswell lacks; it skips this */
OP void claim(const void *p) { __asm__ volatile("prefetchw %a0" : : "p"(p)); }
#else
OP void claim(const void *p) { __builtin_prefetch(p, 1, 3); }
#endif
