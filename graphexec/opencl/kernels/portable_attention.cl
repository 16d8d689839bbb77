// Attention with an online softmax, on any device. A group takes ROWS rows, and 32 keys at a time.
//
// Each 32 threads share four rows, which are the four members of a float4. They take a key each for the scores, and
// then a feature each for the sums.
#include "attention.cl"

#define OWN_FEATURES (FEATURES / 32 + (FEATURES % 32 || !FEATURES))

KERNEL(portable_attention) {
    local float4 queries[THREADS], scores[THREADS], weights[THREADS];
    local float keys[32][33];  // padded, so that a column spreads over the banks
    const Arguments my = ARGUMENTS;
    const int thread = get_local_id(0), lane = thread % 32, team = thread / 32, first = thread - lane;
    Row rows[4];
    UNROLLED for (int i = 0; i < 4; i++) rows[i] = row_of(&my, get_group_id(0), 4 * team + i);
    float4 largest = -INFINITY, total = 0, sums[OWN_FEATURES] = {0};

    Index first_key = 0, end_key = my.keys;
#if HAS_STARTS || HAS_ENDS
    first_key = my.keys;
    end_key = 0;
    for (int i = 0; i < ROWS; i++) {
        const Row row = row_of(&my, get_group_id(0), i);
        first_key = min(first_key, row.start / 32 * 32);
        end_key = max(end_key, row.end);
    }
#endif

    for (Index start = first_key; start < end_key; start += 32) {
        float4 dots = 0;
        for (int at = lane; at - lane < DEPTH; at += 32) {
            barrier(CLK_LOCAL_MEM_FENCE);
            queries[thread] = at < DEPTH ? (float4)(rows[0].q[at], rows[1].q[at], rows[2].q[at], rows[3].q[at]) : 0;
            UNROLLED for (int i = 0; i < 32; i += THREADS / 32) {
                const Index key = min(start + team + i, my.keys - 1);
                keys[team + i][lane] = at < DEPTH ? CACHED(rows[0].k, key * my.k_strides[2] + at) : 0;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int i = 0; i < 32; i++) dots += queries[first + i] * keys[lane][i];
        }
        const Index key = start + lane;
        scores[thread] = (float4)(score_of(&my, &rows[0], key, dots.x), score_of(&my, &rows[1], key, dots.y),
                                  score_of(&my, &rows[2], key, dots.z), score_of(&my, &rows[3], key, dots.w));
        barrier(CLK_LOCAL_MEM_FENCE);

        const float4 before = largest;
        for (int i = 0; i < 32; i++) largest = fmax(largest, scores[first + i]);
        const float4 decay = exp(before - SHIFT_FOR(largest));
        weights[thread] = exp(scores[thread] - SHIFT_FOR(largest));
        barrier(CLK_LOCAL_MEM_FENCE);

        float4 new_total = 0, new_sums[OWN_FEATURES] = {0};
        _Pragma("unroll 8") for (int i = 0; i < min((Index)32, my.keys - start); i++) {
            global const Cached* value = rows[0].v + (start + i) * my.v_strides[2];
            new_total += weights[first + i];
            UNROLLED for (int own = 0; own < OWN_FEATURES; own++)
                if (own * 32 + lane < FEATURES)
                    new_sums[own] += TIMES_WEIGHT(CACHED(value, own * 32 + lane), weights[first + i]);
        }
        total = total * decay + new_total;
        UNROLLED for (int own = 0; own < OWN_FEATURES; own++)
            sums[own] = TIMES_WEIGHT(sums[own], decay) + new_sums[own];
    }

    float largests[4], totals[4], results[4];
    vstore4(largest, 0, largests);
    vstore4(total, 0, totals);
    UNROLLED for (int own = 0; own < OWN_FEATURES; own++) {
        vstore4(sums[own], 0, results);
        UNROLLED for (int i = 0; i < 4; i++)
            if (rows[i].exists && own * 32 + lane < FEATURES)
                my.out[rows[i].out + own * 32 + lane] = normalised(&my, &rows[i], results[i], largests[i], totals[i]);
    }
}
