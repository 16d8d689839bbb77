/* AVX2 with FMA and F16C; AVX-VNNI where the build enables it. */
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16, VECTORS = 2, PLAIN_ROWS = 6, SCALED_ROWS = 4 };
typedef float vf __attribute__((vector_size(32)));
typedef int32_t vi __attribute__((vector_size(32)));
typedef vf vmask;

OP vf splat(float x) { return _mm256_set1_ps(x); }
OP vi splat_int(int32_t x) { return (vi)_mm256_set1_epi32(x); }
OP vmask first_lanes(int64_t n) { return (vmask)((vi){0, 1, 2, 3, 4, 5, 6, 7} < splat_int(n)); }
OP vf load_first(const float *p, int64_t n) { return _mm256_maskload_ps(p, (__m256i)first_lanes(n)); }
OP void store_first(float *p, vf x, int64_t n) { _mm256_maskstore_ps(p, (__m256i)first_lanes(n), x); }
OP vf in_register(vf x) { __asm__("" : "+x"(x)); return x; }

OP vf madd(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
OP vf accumulate(vf a, vf b, vf c) { __asm__("vfmadd231ps %2,%1,%0" : "+x"(c) : "x"(a), "x"(b)); return c; }
OP vf larger(vf a, vf b) { return _mm256_max_ps(a, b); }
OP vf smaller(vf a, vf b) { return _mm256_min_ps(a, b); }
OP vf larger_magnitude(vf a, vf b) { return larger((vf)((vi)a & INT32_MAX), (vf)((vi)b & INT32_MAX)); }
OP vf square_root(vf x) { return _mm256_sqrt_ps(x); }
OP vf round_even(vf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
OP vf round_down(vf x) { return _mm256_floor_ps(x); }
OP vi round_to_int(vf x) { return (vi)_mm256_cvtps_epi32(x); }
OP vf times_power_of_two(vf x, vf n) {
    vi whole = round_to_int(n), half = whole >> 1;
    return x * (vf)_mm256_slli_epi32((__m256i)(half + 127), 23) * (vf)_mm256_slli_epi32((__m256i)(whole - half + 127), 23);
}
OP float lane_sum(vf x) {
    x += _mm256_permute2f128_ps(x, x, 1);
    x += _mm256_permute_ps(x, 0x4e);
    return x[0] + x[1];
}
OP float lane_max(vf x) {
    x = larger(x, _mm256_permute2f128_ps(x, x, 1));
    x = larger(x, _mm256_permute_ps(x, 0x4e));
    return larger(x, _mm256_permute_ps(x, 0xb1))[0];
}

OP vmask is_less(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
OP vmask is_at_most(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_LE_OQ); }
OP vmask is_equal(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
OP vmask is_unequal(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_NEQ_UQ); }
OP vf choose(vmask m, vf a, vf b) { return _mm256_blendv_ps(b, a, m); }
OP int lane_bits(vmask m) { return _mm256_movemask_ps(m); }

OP vf zip_low(vf a, vf b) { return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20); }
OP vf zip_high(vf a, vf b) { return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31); }
#define HAS_ROUNDS /* the halves change places once, and the later rounds stay within them */
OP vf zip_low_in_round(vf a, vf b, int round) { return round ? _mm256_unpacklo_ps(a, b) : _mm256_permute2f128_ps(a, b, 0x20); }
OP vf zip_high_in_round(vf a, vf b, int round) { return round ? _mm256_unpackhi_ps(a, b) : _mm256_permute2f128_ps(a, b, 0x31); }

OP vi load_bytes(const uint8_t *p) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
OP void store_low_bytes(uint8_t *p, vi x) {
    vi halves = (vi)_mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((__m128i *)p, _mm256_castsi256_si128(_mm256_permutevar8x32_epi32((__m256i)halves, (__m256i)(vi){0, 4})));
}
OP void copy_few_bytes(void *to, const void *from, int64_t n) { memcpy(to, from, n); }
OP vi pair_products(vi a, vi b) { return (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
#define HAS_BYTE_PAIRS
OP vi byte_pairs(vi a, vi b) { return (vi)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }
#ifdef __AVXVNNI__
#define HAS_DOT8
OP vi dot8(vi a, vi b, vi c) { __asm__("%{vex%} vpdpbusd %2,%1,%0" : "+x"(c) : "x"(a), "x"(b)); return c; }
#endif

OP vi load_halves(const uint16_t *p) { return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p)); }
OP vf load_float16(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p)); }
OP void store_float16(uint16_t *p, vf x) { _mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(x, 0)); }
OP vi pack_shorts(vi a, vi b) { return (vi)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xd8); }

#ifdef __AVXVNNI__
OP vf dot16(vf a, vf b, vf c) { __asm__("%{vex%} vpdpwssd %2,%1,%0" : "+x"(c) : "x"(a), "x"(b)); return c; }
#else
/* As plain additions, the compiler would regroup a tile's sums and run out of registers. */
OP vf dot16(vf a, vf b, vf c) { __asm__("vpaddd %1,%0,%0" : "+x"(c) : "x"(pair_products((vi)a, (vi)b))); return c; }
#endif
