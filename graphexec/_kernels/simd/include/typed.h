/* The vocabulary of typed.pxd. The compiler's vector types spell it for whatever `kind` points to. */
#pragma once
#include "simd.h"

#define VECTOR_OF(x) __typeof__(x) __attribute__((vector_size(LANES * 4)))
/* Signed overflow is undefined in C. */
#define WRAPPING(x) _Generic(x, int32_t: (uint32_t)0, int64_t: (uint64_t)0, default: x)
#define AS(x, Result, expression) ({ typedef VECTOR_OF(x) V; (Result)(expression); })

#define splat_element(p) AS(*(p), vf, *(p) - (V){0})
#define typed_add(kind, a, b) AS(WRAPPING(*(kind)), vf, (V)(a) + (V)(b))
#define typed_multiply(kind, a, b) AS(WRAPPING(*(kind)), vf, (V)(a) * (V)(b))
#define where_less(kind, a, b) AS(*(kind), vi, (V)(a) < (V)(b))
#define where_at_most(kind, a, b) AS(*(kind), vi, (V)(a) <= (V)(b))
#define where_equal(kind, a, b) AS(*(kind), vi, (V)(a) == (V)(b))

typedef double vd __attribute__((vector_size(LANES * 4)));
OP vd splat_double(double x) { return x - (vd){0}; }

#if defined(TIER_AVX512) || defined(TIER_AVX2)
OP vf accumulate_doubles(vf a, vf b, vf c) { __asm__("vfmadd231pd %2,%1,%0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#elif defined(TIER_NEON)
OP vf accumulate_doubles(vf a, vf b, vf c) { __asm__("fmla %0.2d,%1.2d,%2.2d" : "+w"(c) : "w"(a), "w"(b)); return c; }
#else
OP vf accumulate_doubles(vf a, vf b, vf c) { return (vf)((vd)a * (vd)b + (vd)c); }
#endif

#if defined(TIER_AVX512)
OP vmask as_mask(vi x) { return _mm512_movepi32_mask((__m512i)x); }
OP vd larger_double(vd a, vd b) { return _mm512_max_pd(a, b); }
OP vd smaller_double(vd a, vd b) { return _mm512_min_pd(a, b); }
#else
OP vmask as_mask(vi x) { return (vmask)x; }
#if defined(TIER_AVX2)
OP vd larger_double(vd a, vd b) { return _mm256_max_pd(a, b); }
OP vd smaller_double(vd a, vd b) { return _mm256_min_pd(a, b); }
#elif defined(TIER_NEON)
OP vd larger_double(vd a, vd b) { return vmaxq_f64(a, b); }
OP vd smaller_double(vd a, vd b) { return vminq_f64(a, b); }
#else
OP vd larger_double(vd a, vd b) { return (vd)choose((vmask)(a > b), (vf)a, (vf)b); }
OP vd smaller_double(vd a, vd b) { return (vd)choose((vmask)(a < b), (vf)a, (vf)b); }
#endif
#endif

OP vf double_bits(vd x) { return (vf)x; }
OP vd as_doubles(vf x) { return (vd)x; }
