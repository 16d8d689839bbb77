/* Vectors as signed bytes. Only the tree kernel includes this. */
#pragma once
#include "simd.h"
typedef int8_t vbyte __attribute__((vector_size(LANES * 4)));

OP vi advance_bytes(vi state, vi at, vi x, vi cut, vi to) {
#if defined(TIER_AVX512)
    __mmask64 outside = _mm512_cmpgt_epi8_mask((__m512i)cut, (__m512i)x); /* first: it need not wait for the state */
    __mmask64 moves = _mm512_mask_cmpeq_epi8_mask(outside, (__m512i)state, (__m512i)at);
    return (vi)_mm512_mask_mov_epi8((__m512i)state, moves, (__m512i)to);
#else
    vi moves = (vi)((vbyte)state == (vbyte)at) & (vi)((vbyte)x < (vbyte)cut);
#if defined(TIER_AVX2)
    __asm__("vpblendvb %2,%1,%0,%0" : "+x"(state) : "x"(to), "x"(moves)); /* GCC would copy the state each time */
    return state;
#else
    return (moves & to) | (~moves & state);
#endif
#endif
}
