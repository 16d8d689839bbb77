// Rows of A as planes of float16. In each step, a power of two brings each row's largest element to 2^14.
//
// The last planes count only where one element outweighs all the rest of its row so far, as in a one-hot row. The
// warp then adds their products by itself, and reads B for that from global memory.

typedef struct {
    float magnitudes[2];  // the sum of the thread's own, so far
    float units[2];  // of this step's products, in those of the sums
} RowState;
#define FIRST_ROW_STATE {{0, 0}}
#define HEADROOM 0x1p23f  // by which the sums are too small, so that they cannot overflow before the result does
#define PEAKED (1 + 0x1p-4f)  // a row's magnitudes over its largest

INLINE void add_last_planes(float* sums, const float4 x[][2], const float* scales, const bool* is_peaked,
                            const RowState* state, Slices b) {
    UNROLLED for (int slice = 0; slice < K_SLICES; slice++) {
        uint4 first[2], last[2];
        UNROLLED for (int i = 0; i < 2; i++) {
            const float4 upper = is_peaked[0] ? x[2 * slice + i][0] * scales[0] : (float4)0;
            const float4 lower = is_peaked[1] ? x[2 * slice + i][1] * scales[1] : (float4)0;
            first[i] = planes_of(upper, lower, 0);
            last[i] = planes_of(upper, lower, 2);
        }
        UNROLLED for (int block = 0; block < TILE_COLUMNS / 8; block++) {
            float extra[4] = {0};
            UNROLLED for (int plane = 0; plane < 3; plane += 2) {
                const uint4 words = words_of_lane(plane_at(b, slice, plane) + block * BLOCK_WORDS);
                multiply_add(extra, plane ? first[0] : last[0], words.xy);
                multiply_add(extra, plane ? first[1] : last[1], words.zw);
            }
            UNROLLED for (int i = 0; i < 4; i++)
                sums[4 * block + i] += extra[i] * (1 / LAST_PLANE_SCALE) * state->units[i / 2];
        }
    }
}

INLINE void convert_step(uint4 a[][SIXTEENS], const float4 x[][2], RowState* state, float* sums, Turn turn) {
    float scales[2];
    bool is_peaked[2];
    UNROLLED for (int row = 0; row < 2; row++) {
        float4 four = fabs(x[0][row]);
        UNROLLED for (int i = 1; i < SIXTEENS; i++) four += fabs(x[i][row]);
        state->magnitudes[row] += (four.x + four.y) + (four.z + four.w);
        const float largest = largest_in_row(largest_of(x, row));
        is_peaked[row] = sum_in_row(state->magnitudes[row]) < PEAKED * largest;
        const uint power = as_uint(clamp(largest, 0x1p-110f, 0x1p127f)) & EXPONENT_BITS;
        scales[row] = as_float(((254u + 14) << 23) - power);
        state->units[row] = as_float(power) * (0x1p-14f / HEADROOM);
    }
    if (any_in_warp(is_peaked[0] | is_peaked[1])) add_last_planes(sums, x, scales, is_peaked, state, slices_of(turn));
    UNROLLED for (int plane = 0; plane < 2; plane++)
        UNROLLED for (int i = 0; i < SIXTEENS; i++)
            a[plane][i] = planes_of(x[i][0] * scales[0], x[i][1] * scales[1], plane);
}

INLINE float4 unscaled(float4 sums, float4 units, const RowState* state, int row) { return sums * (units * HEADROOM); }
