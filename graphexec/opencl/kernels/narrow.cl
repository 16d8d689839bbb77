// Floats in 16 bits each.

INLINE uint to_halves(float2 x) {
    uint word;
#if HAS_PAIRED_HALVES
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x.x), "f"(x.y));
#else
    word = to_float16(x.x) | (uint)to_float16(x.y) << 16;
#endif
    return word;
}

INLINE float2 from_halves(uint word) {
    float x, y;
#if NVIDIA
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(x), "=f"(y) : "r"(word));
#else
    x = from_float16(word), y = from_float16(word >> 16);
#endif
    return (float2)(x, y);
}

// A narrow four is four float16s of at most 2^-8, in units of a power of two. That leaves two bits of each spare, and
// those eight hold the exponent of the largest element, so float32's range stays. Elements of at least a 32nd of the
// largest keep eleven bits. Beside Inf or NaN, finite elements are lost, as in any sum with them.
#define SPARE_BITS 0x60006000u
#define EXPONENT_BITS 0x7f800000u
#define NARROW_UNIT 0x1p9f  // times the largest element's power of two

INLINE uint2 narrowed(float4 x) {
    const uint4 exponents = as_uint4(x) & EXPONENT_BITS;
    const uint top = max(max(max(exponents.x, exponents.y), exponents.z), max(exponents.w, 1u << 23));
    const float4 small = x * fmax(as_float(EXPONENT_BITS - top) * (0.5f / NARROW_UNIT), 0x1p-137f);
    const uint2 halves = (uint2)(to_halves(small.xy), to_halves(small.zw));
    const uint spread = (top & 0x78000000u) | (top >> 12 & 0x7800u);
    return (halves & ~SPARE_BITS) | ((uint2)(spread, spread << 2) & SPARE_BITS);
}

// It is infinite if an element is not finite.
INLINE float power_of(uint2 four) {
    const uint spread = (four.x & SPARE_BITS) | (four.y & SPARE_BITS) >> 2;
    return as_float(spread * (1 + (1 << 12)) & EXPONENT_BITS);
}

// The float16s of a four whose power is infinite.
INLINE uint2 non_finite(uint2 four) { return (four & ~SPARE_BITS) | (four & 0x10001000u) * 6; }

// For a tensor of floats that narrowing.py may have given 16-bit elements.
#define STORE_FOUR(at, x) if (sizeof(*(at)) == 2) *(global uint2*)(at) = narrowed(x); else *(global float4*)(at) = x
