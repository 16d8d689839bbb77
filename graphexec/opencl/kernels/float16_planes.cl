// A float between 2^-13 and 2^15 as the exact sum of three float16s, its planes. A word holds two floats' planes.
//
// The first two planes have 23 bits, so three of their products give float32's accuracy. The last would underflow, and
// is held LAST_PLANE_SCALE times too large.

#define LAST_PLANE_SCALE 0x1p22f

// Inf and NaN go in the second plane. It meets only the other float's first, which is never zero.
INLINE uint finite_halves(uint word) {
#if TENSOR_CORES >= AMPERE
    asm("max.f16x2 %0, %0, %1; min.f16x2 %0, %0, %2;" : "+r"(word) : "r"(0xfbfffbff), "r"(0x7bff7bff));
#endif
    return word;
}

INLINE uint plane_of(float2 x, int plane) {
    const uint first = finite_halves(to_halves(x)), second = to_halves(x - from_halves(first));
    return plane == 0 ? first : plane == 1 ? second
                      : to_halves((x - from_halves(first) - from_halves(second)) * LAST_PLANE_SCALE);
}

INLINE float2 value_of(uint word, int plane) { return from_halves(word) * (plane == 2 ? 1 / LAST_PLANE_SCALE : 1); }
