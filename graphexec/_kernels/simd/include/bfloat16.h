/* c + the two products of each lane's bfloat16 halves. The products are exact; denormals may count as zero.
   With AVX-512 this needs the BF16 extension, which whoever packs such words has checked. */
#pragma once
#include "simd.h"

#ifdef TIER_AVX512
OP vf dot_bfloat16(vf a, vf b, vf c) { __asm__("vdpbf16ps %2,%1,%0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#else
OP vf dot_bfloat16(vf a, vf b, vf c) {
    c = madd((vf)((vi)a & -65536), (vf)((vi)b & -65536), c);
    return madd((vf)shift_left((vi)a, 16), (vf)shift_left((vi)b, 16), c);
}
#endif
