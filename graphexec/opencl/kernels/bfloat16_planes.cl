// A float as the exact sum of three bfloat16s, its planes, which take eight bits each. A word holds two floats' planes.
//
// Of the nine products of two floats' planes, the six largest give float32's accuracy. They give the very product if
// one float has only eight bits, or both have sixteen: so selections and whole numbers are exact.
// Inf and NaN go in the last plane. It meets only the other float's first, which is zero only if all of that float is.

INLINE float2 leading(float2 x) { return as_float2(as_uint2(x) & 0xffff0000); }

INLINE uint upper_halves(float2 x) {
#if NVIDIA
    uint word;
    asm("prmt.b32 %0, %1, %2, 0x7632;" : "=r"(word) : "r"(as_uint(x.x)), "r"(as_uint(x.y)));
    return word;
#else
    return as_uint(x.x) >> 16 | (as_uint(x.y) & 0xffff0000);
#endif
}

INLINE uint plane_of(float2 x, int plane) {
    const float2 finite = fmin(fmax(x, -FLT_MAX), FLT_MAX), rest = finite - leading(finite);
    return upper_halves(plane == 0 ? finite : plane == 1 ? rest : x - leading(finite) - leading(rest));
}

INLINE float2 value_of(uint word, int plane) { return as_float2((uint2)(word << 16, word & 0xffff0000)); }
