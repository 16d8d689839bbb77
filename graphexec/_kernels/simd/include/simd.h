/* The vector vocabulary of simd.pxd. A tier's header spells its own instructions; what the compiler's
   vector types spell well on every tier is here. */
#pragma once
#include <stdint.h>
#include <string.h>
#define OP static inline __attribute__((always_inline, unused))

#if defined(TIER_AVX512)
#include "avx512.h"
#elif defined(TIER_AVX2)
#include "avx2.h"
#elif defined(TIER_NEON)
#include "neon.h"
#else
#include "portable.h"
#endif

#ifndef accumulate_splat
#define accumulate_splat accumulate
#endif

#ifndef HAS_ROUNDS
OP vf zip_low_in_round(vf a, vf b, int round) { return zip_low(a, b); }
OP vf zip_high_in_round(vf a, vf b, int round) { return zip_high(a, b); }
#endif

#ifdef __AMX_TILE__
#include "amx.h"
#else
enum { HAS_AMX = 0 };
#define matrices_begin __builtin_unreachable
#define matrix_zero(...) __builtin_unreachable()
#define matrix_load matrix_zero
#define matrix_stream matrix_zero
#define matrix_store matrix_zero
#define matrix_dot_ss matrix_zero
#define matrix_dot_su matrix_zero
#define matrix_dot_us matrix_zero
#define matrix_dot_uu matrix_zero
#define matrix_dot_bfloat16 matrix_zero
#endif

enum { PANEL = VECTORS * LANES, CHUNK = 3 * LANES };
typedef int16_t vshort __attribute__((vector_size(LANES * 4)));
typedef uint16_t vunsigned_short __attribute__((vector_size(LANES * 4)));
typedef uint32_t vunsigned __attribute__((vector_size(LANES * 4)));
typedef uint16_t vhalves __attribute__((vector_size(LANES * 2)));

OP vf load(const float *p) { vf x; memcpy(&x, p, sizeof x); return x; }
OP void store(float *p, vf x) { memcpy(p, &x, sizeof x); }
OP vi as_bits(vf x) { return (vi)x; }
OP vf from_bits(vi x) { return (vf)x; }
OP vf to_float(vi x) { return __builtin_convertvector(x, vf); }
OP vi truncate_to_int(vf x) { return __builtin_convertvector(x, vi); }
OP vi shift_left(vi x, int bits) { return (vi)((vunsigned)x << bits); }
OP vi shift_right(vi x, int bits) { return (vi)((vunsigned)x >> bits); }
OP vi add32(vi a, vi b) { return (vi)((vunsigned)a + (vunsigned)b); }
OP vi subtract32(vi a, vi b) { return (vi)((vunsigned)a - (vunsigned)b); }
OP vi add16(vi a, vi b) { return (vi)((vshort)a + (vshort)b); }
OP void store_low_halves(uint16_t *p, vi x) { vhalves h = __builtin_convertvector(x, vhalves); memcpy(p, &h, sizeof h); }
OP int any_lane(vmask m) { return lane_bits(m) != 0; }
OP int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
OP const void *opaque(const void *p) { __asm__("" : "+r"(p)); return p; }
OP void prefetch_near(const void *p) { __builtin_prefetch(p, 0, 3); }
OP void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }

OP vi multiply32(vi a, vi b) { return (vi)((vunsigned)a * (vunsigned)b); }
OP vi subtract16(vi a, vi b) { return (vi)((vshort)a - (vshort)b); }
OP vi shift_left16(vi x, int bits) { return (vi)((vshort)x << bits); }
#ifndef HAS_BYTE_MASKS
OP vi load_first_bytes(const uint8_t *p, int64_t n) { uint8_t some[LANES] = {0}; memcpy(some, p, n); return load_bytes(some); }
OP void store_first_bytes(uint8_t *p, vi x, int64_t n) { uint8_t all[LANES]; store_low_bytes(all, x); memcpy(p, all, n); }
#endif
OP vshort even_uint8(vi x) { return (vshort)((vunsigned_short)x & 255); }
OP vshort odd_uint8(vi x) { return (vshort)((vunsigned_short)x >> 8); }
OP vshort even_int8(vi x) { return (vshort)((vunsigned_short)x << 8) >> 8; }
OP vshort odd_int8(vi x) { return (vshort)x >> 8; }
#ifndef HAS_BYTE_PAIRS
OP vi byte_pairs(vi a, vi b) { return (vi)(even_uint8(a) * even_int8(b) + odd_uint8(a) * odd_int8(b)); }
#endif
OP vi add_shorts(vi x, vi c) { return add32(c, pair_products(x, splat_int(0x10001))); }
#ifdef HAS_DOT8
enum { INT8_ROWS = PLAIN_ROWS, HAS_INT8_DOTS = 1 };
OP vi small_dot8(vi a, vi b, vi c) { return dot8(a, b, c); }
#elif defined(HAS_SIGNED_DOT8)
/* Flipping a's top bits takes 128 from each byte. The rows of a tile share the sum that puts it back. */
enum { INT8_ROWS = 4, HAS_INT8_DOTS = 1 };
OP vi dot8(vi a, vi b, vi c) {
    vi tops = splat_int(0x80808080);
    return subtract32(signed_dot8(a ^ tops, b, c), signed_dot8(tops, b, splat_int(0)));
}
OP vi small_dot8(vi a, vi b, vi c) { return signed_dot8(a, b, c); }
#else
enum { INT8_ROWS = 8, HAS_INT8_DOTS = 0 };
OP vi dot8(vi a, vi b, vi c) {
    vi even = pair_products((vi)even_uint8(a), (vi)even_int8(b));
    return add32(add32(c, even), pair_products((vi)odd_uint8(a), (vi)odd_int8(b)));
}
OP vi small_dot8(vi a, vi b, vi c) { return add_shorts(byte_pairs(a, b), c); }
#endif

/* Kernels specialise on constant arguments, which only works if `cdef inline` always inlines. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline, unused))
