/* Moves floats between lanes; indirection.pxd says how. */
#pragma once
#include "simd.h"

#if defined(TIER_AVX512)
OP vf permute(vf x, vi indices) { return _mm512_permutexvar_ps((__m512i)indices, x); }
#elif defined(TIER_AVX2)
OP vf permute(vf x, vi indices) { return _mm256_permutevar8x32_ps(x, (__m256i)indices); }
#else
OP vf permute(vf x, vi indices) { return (vf){x[indices[0]], x[indices[1]], x[indices[2]], x[indices[3]]}; }
#endif

typedef int64_t vlong __attribute__((vector_size(LANES * 4)));
OP vf splat_pair(const float *p) { int64_t pair; memcpy(&pair, p, sizeof pair); return (vf)((vlong){0} + pair); }
