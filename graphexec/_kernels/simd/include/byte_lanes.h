/* Vectors as signed bytes. Only the tree kernel includes this. */
#pragma once
#include "simd.h"
typedef int8_t vbyte __attribute__((vector_size(LANES * 4)));

#if defined(TIER_AVX512)
OP vi advance_bytes(vi state, vi at, vi x, vi cut, vi to) {
    __mmask64 here = _mm512_cmpeq_epi8_mask((__m512i)state, (__m512i)at);
    return (vi)_mm512_mask_mov_epi8((__m512i)state, _mm512_mask_cmpgt_epi8_mask(here, (__m512i)x, (__m512i)cut), (__m512i)to);
}
#else
OP vi advance_bytes(vi state, vi at, vi x, vi cut, vi to) {
    vi moves = (vi)((vbyte)state == (vbyte)at) & (vi)((vbyte)x > (vbyte)cut);
#if defined(TIER_AVX2)
    return (vi)_mm256_blendv_epi8((__m256i)state, (__m256i)to, (__m256i)moves);
#else
    return (moves & to) | (~moves & state);
#endif
}
#endif
