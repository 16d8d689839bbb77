/* Each byte's entry in a table of 256, where a tier has a quick way. Only the lookup kernel includes this. */
#pragma once
#include "simd.h"

#ifdef TIER_AVX512 /* without VBMI the permutes are of words, so each fetches a pair of entries */
enum { HAS_BYTE_TABLES = 1 };
OP __m512i entry_pairs(const uint8_t *table, __m512i index) {
    const __m512i_u *parts = (const __m512i_u *)table;
    __mmask32 is_high = _mm512_test_epi16_mask(index, _mm512_set1_epi16(64));
    return _mm512_mask_blend_epi16(is_high, _mm512_permutex2var_epi16(parts[0], index, parts[1]),
                                   _mm512_permutex2var_epi16(parts[2], index, parts[3]));
}
OP vi look_up_bytes(const uint8_t *table, vi bytes) {
    __m512i x = (__m512i)bytes;
    __m512i low = entry_pairs(table, _mm512_srli_epi16(x, 1)), high = entry_pairs(table, _mm512_srli_epi16(x, 9));
    low = _mm512_mask_srli_epi16(low, _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)), low, 8);
    high = _mm512_mask_slli_epi16(high, _mm512_testn_epi16_mask(x, _mm512_set1_epi16(256)), high, 8);
    return (vi)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, low, high);
}
#elif defined(TIER_AVX2) /* a shuffle looks in 16 entries, and the upper bits choose among 16 shuffles */
enum { HAS_BYTE_TABLES = 1 };
#define HALVED(name, half, entries, shift) \
    OP __m256i name(const uint8_t *table, __m256i x) { \
        return _mm256_blendv_epi8(half(table, x), half(table + entries / 2, x), _mm256_slli_epi16(x, shift)); \
    }
OP __m256i among_16(const uint8_t *table, __m256i x) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table)), x & _mm256_set1_epi8(15));
}
HALVED(among_32, among_16, 32, 3)
HALVED(among_64, among_32, 64, 2)
HALVED(among_128, among_64, 128, 1)
HALVED(among_256, among_128, 256, 0)
OP vi look_up_bytes(const uint8_t *table, vi bytes) { return (vi)among_256(table, (__m256i)bytes); }
#else
enum { HAS_BYTE_TABLES = 0 };
OP vi look_up_bytes(const uint8_t *table, vi bytes) { __builtin_unreachable(); }
#endif
