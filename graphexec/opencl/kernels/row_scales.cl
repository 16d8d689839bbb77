// Rows of A as float16, without the loss of float32's range: each row is multiplied by a power of two of its own.
//
// A scale only falls, when an element would overflow, and the sums so far fall with it. It then brings the row's
// largest element to FITTING, which leaves room to grow, and all eleven bits to elements that are 2^18 times smaller.

typedef struct { float scales[2]; } RowState;
#define FIRST_ROW_STATE {{0x1p126f, 0x1p126f}}

#if NARROW_A  // what is scaled is a four's power, which must itself fit float16
#define FITTING 13
#define TOO_LARGE 0x1p16f
#else
#define FITTING 8
#define TOO_LARGE 0x1p15f
#endif

INLINE float inverse_of_power(float x) { return as_float((254u << 23) - as_uint(x)); }

// Whether any of the warp's had to fall.
INLINE bool lower_scales(float* scales, float* sums, const float* largest) {
    if (!any_in_warp((largest[0] * scales[0] >= TOO_LARGE) | (largest[1] * scales[1] >= TOO_LARGE))) return false;
    UNROLLED for (int row = 0; row < 2; row++) {
        const float top = largest_in_row(largest[row]);
        const float fitting = as_float((254 + FITTING - (as_uint(top) >> 23)) << 23);
        const float scale = top * scales[row] >= TOO_LARGE ? fitting : scales[row];
        const float fall = scale * inverse_of_power(scales[row]);
        UNROLLED for (int i = 0; i < SUMS / 2; i++) sums[i / 2 * 4 + 2 * row + i % 2] *= fall;
        scales[row] = scale;
    }
    return true;
}

#if NARROW_A
INLINE uint2 times_halves(uint2 halves, float factor) {
    uint x = halves.x, y = halves.y;
    asm("mul.rn.f16x2 %0, %0, %2; mul.rn.f16x2 %1, %1, %2;" : "+r"(x), "+r"(y) : "r"(to_halves((float2)factor)));
    return (uint2)(x, y);
}

INLINE void convert_step(uint4 a[][SIXTEENS], const uint2 x[][2], RowState* state, float* sums, Turn turn) {
    float powers[SIXTEENS][2], largest[2] = {0, 0};
    UNROLLED for (int i = 0; i < SIXTEENS; i++)
        UNROLLED for (int row = 0; row < 2; row++) {
            powers[i][row] = power_of(x[i][row]);
            largest[row] = fmax(largest[row], powers[i][row]);
        }
    const bool fell = lower_scales(state->scales, sums, largest);
    UNROLLED for (int i = 0; i < SIXTEENS; i++) {
        a[0][i].xz = times_halves(x[i][0] & ~SPARE_BITS, powers[i][0] * state->scales[0]);
        a[0][i].yw = times_halves(x[i][1] & ~SPARE_BITS, powers[i][1] * state->scales[1]);
    }
    if (fell && any_in_warp(fmax(largest[0], largest[1]) == INFINITY))
        UNROLLED for (int i = 0; i < SIXTEENS; i++) {
            if (powers[i][0] == INFINITY) a[0][i].xz = non_finite(x[i][0]);
            if (powers[i][1] == INFINITY) a[0][i].yw = non_finite(x[i][1]);
        }
}
#else
INLINE void convert_step(uint4 a[][SIXTEENS], const float4 x[][2], RowState* state, float* sums, Turn turn) {
    const float largest[2] = {largest_of(x, 0), largest_of(x, 1)};
    lower_scales(state->scales, sums, largest);
    UNROLLED for (int i = 0; i < SIXTEENS; i++) {
        const float4 upper = x[i][0] * state->scales[0], lower = x[i][1] * state->scales[1];
        a[0][i] = (uint4)(to_halves(upper.xy), to_halves(lower.xy), to_halves(upper.zw), to_halves(lower.zw));
    }
}
#endif

INLINE float4 unscaled(float4 sums, float4 units, const RowState* state, int row) {
    return sums * (units * (NARROW_A ? NARROW_UNIT : 1)) * inverse_of_power(state->scales[row]);
}
