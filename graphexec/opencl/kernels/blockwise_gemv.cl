// A few rows times blockwise weights. LANES threads share a row and OWN_COLUMNS columns, and take turns at their words.
#include "blockwise.cl"
#include "lanes.cl"

#define PER_WORD (32 / BITS)
#define WORDS_AT_ONCE 4

// A step set in the last bits of 2^23 is a float at once, where a conversion would take several times as long.
INLINE float dot_of(const float* x, uint word, float zero) {
    float sum = 0;
    UNROLLED for (int i = 0; i < PER_WORD; i++)
        sum += x[i] * (as_float(as_uint(0x1p23f) | (word >> i * BITS & ((1 << BITS) - 1))) - (0x1p23f + zero));
    return sum;
}

KERNEL(blockwise_gemv) {
    local float exchange[THREADS];
    const Arguments my = ARGUMENTS;
    const Index lane = get_local_id(0) % LANES, words = my.depth / PER_WORD;
    Index team = get_global_id(0) / LANES;
    const Index row = peel(&team, my.rows), first_column = team * OWN_COLUMNS;
    global const float4* fours = (global const float4*)(my.x + row * my.depth);
    float sums[OWN_COLUMNS] = {0};

    for (Index first = lane; first < words; first += WORDS_AT_ONCE * LANES)
        UNROLLED for (int turn = 0; turn < WORDS_AT_ONCE; turn++) {
            const Index word = min(first + turn * LANES, words - 1), block = word / (BLOCK / PER_WORD);
            float x[PER_WORD];
            UNROLLED for (int i = 0; i < PER_WORD / 4; i++) vstore4(fours[word * (PER_WORD / 4) + i], i, x);
            UNROLLED for (int i = 0; i < OWN_COLUMNS; i++) {
                const Index column = min(first_column + i, my.columns - 1);
                const uint steps = ((global const uint*)bytes_of(&my, column))[word];
                const float term = dot_of(x, steps, zero_of(&my, column, block)) * scale_of(&my, column, block);
                sums[i] += first + turn * LANES < words ? term : 0;
            }
        }

    UNROLLED for (int i = 0; i < OWN_COLUMNS; i++) sums[i] = across_lanes(exchange, SUM, sums[i]);
    UNROLLED for (int i = 0; i < OWN_COLUMNS; i++)
        if (lane == i % LANES && first_column + i < my.columns) finish(&my, row, first_column + i, sums[i]);
}
