// Floats as operands of attention on NVIDIA's tensor cores, in TF32, which keeps 11 bits of each.
//
// With x = high(x) + low(x), a * b is high(a) * high(b) + low(a) * b + a * low(b) to float32's accuracy. The last two
// terms are so small that bfloat16 holds their factors well enough, and one word holds a pair of those. So they cost
// one more product of the same words' shape, and all of float32's range stays.

INLINE uint high(float x) {
    uint word;
#if TENSOR_CORES == HOPPER
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#endif
    return word;
}

INLINE uint pair(float x, bool is_left) {
    const float low = x - as_float(high(x));
    uint word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(is_left ? low : x), "f"(is_left ? x : low));
    return fabs(x) < 0x1.fep127f ? word : 0;  // infinity times a low part would give NaN
}

// What the right operand's pair lacks of its low part, as a pair that meets only the left operand itself.
INLINE uint last_bits(float x) {
    const float rest = x - as_float(high(x)) - as_float(pair(x, false) << 16);
    return fabs(x) < 0x1.fep127f ? as_uint(rest) >> 16 : 0;
}

INLINE uint4 highs(float4 x) { return (uint4)(high(x.x), high(x.y), high(x.z), high(x.w)); }

INLINE uint4 pairs(float4 x, bool is_left) {
    return (uint4)(pair(x.x, is_left), pair(x.y, is_left), pair(x.z, is_left), pair(x.w, is_left));
}
