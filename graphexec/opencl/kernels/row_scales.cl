// Rows of A as float16, without the loss of float32's range: each row is multiplied by a power of two of its own.
//
// A scale only falls, when an element would overflow, and the sums so far fall with it. It then brings the row's
// largest element to 2^8, which leaves room to grow, and all eleven bits to elements that are 2^22 times smaller.

#define FIRST_SCALE 0x1p126f

INLINE uint float16_pair(float2 x) {
    uint word;
#if TENSOR_CORES == TURING
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(word) : "f"(x.x), "f"(x.y));
#else
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x.x), "f"(x.y));
#endif
    return word;
}

INLINE bool any_in_warp(bool own) {
    uint votes;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(votes) : "r"((uint)own));
    return votes;
}

// Four neighbouring threads share a row.
INLINE float largest_in_row(float own) {
    UNROLLED for (int distance = 1; distance < 4; distance *= 2) {
        float other;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(own), "r"(distance));
        own = fmax(own, other);
    }
    return own;
}

INLINE float inverse_of_power(float x) { return as_float((254u << 23) - as_uint(x)); }

INLINE bool overflows(float largest, float scale) { return largest * scale >= 0x1p15f; }

// Make a step's elements fit.
INLINE void lower_scales(float* scales, float* sums, const float4 x[][2]) {
    float largest[2];
    UNROLLED for (int row = 0; row < 2; row++) {
        float4 four = fabs(x[0][row]);
        UNROLLED for (int i = 1; i < SIXTEENS; i++) four = fmax(four, fabs(x[i][row]));
        largest[row] = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
    }
    if (!any_in_warp(overflows(largest[0], scales[0]) | overflows(largest[1], scales[1]))) return;
    UNROLLED for (int row = 0; row < 2; row++) {
        const float top = largest_in_row(largest[row]);
        const float fitting = as_float((254 + 8 - (as_uint(top) >> 23)) << 23);
        const float scale = overflows(top, scales[row]) ? fitting : scales[row];
        const float fall = scale * inverse_of_power(scales[row]);
        UNROLLED for (int i = 0; i < SUMS / 2; i++) sums[i / 2 * 4 + 2 * row + i % 2] *= fall;
        scales[row] = scale;
    }
}
