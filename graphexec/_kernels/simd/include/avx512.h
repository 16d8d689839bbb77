/* AVX-512 F, BW, DQ and VL; VNNI where the build enables it. */
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32, VECTORS = 2, PLAIN_ROWS = 8, SCALED_ROWS = 8 };
typedef float vf __attribute__((vector_size(64)));
typedef int32_t vi __attribute__((vector_size(64)));
typedef __mmask16 vmask;

OP vmask first_lanes(int64_t n) { return _bzhi_u32(0xffff, n); }
OP vf load_first(const float *p, int64_t n) { return _mm512_maskz_loadu_ps(first_lanes(n), p); }
OP void store_first(float *p, vf x, int64_t n) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }
OP vf splat(float x) { return _mm512_set1_ps(x); }
OP vi splat_int(int32_t x) { return (vi)_mm512_set1_epi32(x); }
OP vf in_register(vf x) { __asm__("" : "+v"(x)); return x; }

OP vf madd(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
/* madd, tied to its accumulator: left to choose, GCC shuffles a tile's registers and spills them. */
OP vf accumulate(vf a, vf b, vf c) { __asm__("vfmadd231ps %2,%1,%0" : "+v"(c) : "v"(a), "v"(b)); return c; }
OP vf larger(vf a, vf b) { return _mm512_max_ps(a, b); }
OP vf smaller(vf a, vf b) { return _mm512_min_ps(a, b); }
OP vf larger_magnitude(vf a, vf b) { return _mm512_range_ps(a, b, 11); }
OP vf square_root(vf x) { return _mm512_sqrt_ps(x); }
OP vf round_even(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
OP vf round_down(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
OP vi round_to_int(vf x) { return (vi)_mm512_cvtps_epi32(x); }
OP vf times_power_of_two(vf x, vf n) { return _mm512_scalef_ps(x, n); }
OP float lane_sum(vf x) { return _mm512_reduce_add_ps(x); }
OP float lane_max(vf x) { return _mm512_reduce_max_ps(x); }

OP vmask is_less(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
OP vmask is_at_most(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
OP vmask is_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
OP vmask is_unequal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
OP vf choose(vmask m, vf a, vf b) { return _mm512_mask_blend_ps(m, b, a); }
OP int lane_bits(vmask m) { return m; }

OP vf zip_low(vf a, vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}
OP vf zip_high(vf a, vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31), b);
}

OP vi load_bytes(const uint8_t *p) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)); }
OP void store_low_bytes(uint8_t *p, vi x) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)x)); }
#define HAS_BYTE_MASKS
OP vi load_first_bytes(const uint8_t *p, int64_t n) { return (vi)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(n), p)); }
OP void store_first_bytes(uint8_t *p, vi x, int64_t n) { _mm_mask_storeu_epi8(p, first_lanes(n), _mm512_cvtepi32_epi8((__m512i)x)); }
OP void copy_few_bytes(void *to, const void *from, int64_t n) {
    __mmask64 first = _bzhi_u64(-1, n);
    _mm512_mask_storeu_epi8(to, first, _mm512_maskz_loadu_epi8(first, from));
}
OP vi pair_products(vi a, vi b) { return (vi)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
#define HAS_BYTE_PAIRS
OP vi byte_pairs(vi a, vi b) { return (vi)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }
#ifdef __AVX512VNNI__
#define HAS_DOT8
OP vi dot8(vi a, vi b, vi c) { __asm__("vpdpbusd %2,%1,%0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#endif

OP vi load_halves(const uint16_t *p) { return (vi)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)p)); }
OP vf load_float16(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p)); }
OP void store_float16(uint16_t *p, vf x) { _mm256_storeu_si256((__m256i *)p, _mm512_cvtps_ph(x, 0)); }
OP vi pack_shorts(vi a, vi b) {
    __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    return (vi)_mm512_permutexvar_epi64(order, _mm512_packs_epi32((__m512i)a, (__m512i)b));
}

#ifdef __AVX512VNNI__
/* Through the intrinsic, GCC 12 copies the accumulators and the microkernel is 7% slower. */
OP vf dot16(vf a, vf b, vf c) { __asm__("vpdpwssd %2,%1,%0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#else
OP vf dot16(vf a, vf b, vf c) { return (vf)_mm512_add_epi32((__m512i)c, _mm512_madd_epi16((__m512i)a, (__m512i)b)); }
#endif
