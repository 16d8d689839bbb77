// A few rows times packed B, in plain float32: the wait is for memory, so tensor cores would only round A for nothing.
// A group takes a block of columns, and its warps take turns at the slices, AT_ONCE of them each.
#include "packed.cl"
#include "lanes.cl"

#define WARPS (THREADS / 32)
#define EACH_ROW UNROLLED for (int row = 0; row < MOST_ROWS; row++) if (row < my.rows)

#if ELEMENTS == INT16
#define value_of(word, plane) convert_float2(as_short2(word))
#endif

INLINE void read_weights(uint4 words[][PLANES], const Arguments* my, Index first) {
    UNROLLED for (int i = 0; i < AT_ONCE; i++)
        UNROLLED for (int plane = 0; plane < PLANES; plane++) {
            const Index slice = first + i * WARPS, at = (slice * PLANES + plane) * my->plane_step;
            words[i][plane] = 32 * slice < my->depth ? words_of_lane(my->b + at + get_group_id(0) * BLOCK_WORDS) : 0;
        }
}

INLINE float4 four_of_b(const uint4* words, int second) {
    float4 sum = 0;
    UNROLLED for (int plane = PLANES - 1; plane >= 0; plane--) {
        const uint2 own = second ? words[plane].zw : words[plane].xy;
        sum += (float4)(value_of(own.x, plane), value_of(own.y, plane));
    }
    return sum;
}

INLINE float4 four_of_a(const Arguments* my, Index row, Index k) {
    global const float* start = my->a + row * my->row_step;
#if NEIGHBOURS >= 4
    return k < my->depth ? *(global const float4*)(start + k) : (float4)0;
#else
    float x[4];
    UNROLLED for (int i = 0; i < 4; i++) x[i] = k + i < my->depth ? start[(k + i) * my->channel_step] : 0;
    return vload4(0, x);
#endif
}

KERNEL(gemv) {
    local float exchange[THREADS], shares[WARPS][MOST_ROWS * 8];
    const Arguments my = EARLY_ARGUMENTS;
    const int thread = get_local_id(0), warp = thread / 32, place = thread % 32 / 4;
    const float unit = UNIT(&my, column_in(get_group_id(0), place));
    uint4 words[AT_ONCE][PLANES];
    read_weights(words, &my, warp);
    await_inputs(&my);

    float sums[MOST_ROWS] = {0};
    for (Index first = warp; 32 * first < my.depth; first += AT_ONCE * WARPS) {
        if (first != warp) read_weights(words, &my, first);
        EACH_ROW {
            float4 terms = 0;
            UNROLLED for (int i = 0; i < AT_ONCE; i++)
                UNROLLED for (int second = 0; second < 2; second++) {
                    const Index k = 32 * (first + i * WARPS) + FOUR_AT(thread % 4, second);
                    terms += four_of_a(&my, row, k) * (four_of_b(words[i], second) * unit);
                }
            sums[row] += (terms.x + terms.y) + (terms.z + terms.w);
        }
    }
    UNROLLED for (int row = 0; row < MOST_ROWS; row++) {
        const float sum = across_lanes(exchange, SUM, sums[row]);
        if (thread % 4 == 0) shares[warp][row * 8 + place] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const Index column = column_in(get_group_id(0), thread % 8);
    if (thread / 8 >= my.rows || column >= my.columns) return;
    float sum = 0;
    UNROLLED for (int other = 0; other < WARPS; other++) sum += shares[other][thread];
    finish(&my, thread / 8, column, sum);
}
