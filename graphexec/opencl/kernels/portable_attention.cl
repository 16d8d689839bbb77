// Attention with a running softmax. The 32 threads of a row take a key each for the scores, then a feature each.
#include "attention.cl"

#define LANES 32
#define OWN_FEATURES (FEATURES / LANES + (FEATURES % LANES || !FEATURES))

KERNEL(portable_attention) {
    local float scores[THREADS], weights[THREADS];
    const Arguments my = ARGUMENTS;
    const int thread = get_local_id(0), lane = thread % LANES, first = thread - lane;
    const Row row = row_of(&my, THREADS / LANES, thread / LANES);
    float largest = -INFINITY, total = 0, sums[OWN_FEATURES] = {0};

    for (Index start = 0; start < my.keys; start += LANES) {
        global const float* key = row.k + min(start + lane, my.keys - 1) * my.k_strides[2];
        float4 dots = 0;
        for (int i = 0; i < DEPTH / 4; i++) dots += vload4(i, row.q) * vload4(i, key);
        for (int i = DEPTH / 4 * 4; i < DEPTH; i++) dots.x += row.q[i] * key[i];
        scores[thread] = score_of(&my, &row, start + lane, (dots.x + dots.y) + (dots.z + dots.w));
        barrier(CLK_LOCAL_MEM_FENCE);

        const float before = largest;
        for (int i = 0; i < LANES; i++) largest = fmax(largest, scores[first + i]);
        const float decay = exp(before - shift_for(largest));
        weights[thread] = exp(scores[thread] - shift_for(largest));
        barrier(CLK_LOCAL_MEM_FENCE);

        float new_total = 0, new_sums[OWN_FEATURES] = {0};
        for (int i = 0; i < min((Index)LANES, my.keys - start); i++) {
            global const float* value = row.v + (start + i) * my.v_strides[2];
            new_total += weights[first + i];
            UNROLLED for (int own = 0; own < OWN_FEATURES; own++)
                if (own * LANES + lane < FEATURES) new_sums[own] += weights[first + i] * value[own * LANES + lane];
        }
        total = total * decay + new_total;
        UNROLLED for (int own = 0; own < OWN_FEATURES; own++) sums[own] = sums[own] * decay + new_sums[own];
    }

    UNROLLED for (int own = 0; own < OWN_FEATURES; own++)
        if (row.exists && own * LANES + lane < FEATURES)
            row.out[own * LANES + lane] = normalised(&my, sums[own], total);
}
