// Attention with an online softmax on NVIDIA's tensor cores. A warp takes 16 rows, and 32 keys at a time.
//
// Where rows are few, all four warps (the SHARERS) share them, take turns at the keys, and merge their sums.
// Where they are fewer still, KEY_SPLITS groups take turns too, and merge_attention.cl follows.
// Tensor cores round towards zero, so with SPLITS their sums are kept short, and added up outside them.
// A float4 of `mma` holds two columns of the thread's upper row, then the same two of its lower row.
#include "attention.cl"
#include "attention_results.cl"
#include "attention_operands.cl"

#define SLICES ((DEPTH + 15) / 16)
#define BANDS ((FEATURES + 31) / 32)
#define WARP ((int)((uint)get_local_id(0) / 32))
#define LANE ((int)((uint)get_local_id(0) % 32))

#include "attention_keys.cl"

INLINE float4 four_at(global const float* row, int feature, bool exists) {
    return exists ? *(global const float4*)(row + feature) : (float4)0;
}

INLINE float4 scores_of(const Arguments* my, const Row* row, Index key, float4 dots) {
#if MASK_BY_FOURS && !HAS_STARTS && !HAS_ENDS
    const float4 mask = key < my->keys ? *(global const float4*)(row->mask + key) : (float4)-INFINITY;
    return MASKED(SCALED(my, dots), mask);
#else
    return (float4)(score_of(my, row, key, dots.x), score_of(my, row, key + 1, dots.y),
                    score_of(my, row, key + 2, dots.z), score_of(my, row, key + 3, dots.w));
#endif
}

INLINE int feature_of(int quarter, int band) { return 32 * band + 8 * (LANE % 4) + quarter % 2 * 4; }

// The keys that any of a group's rows sees.
INLINE int2 keys_seen(const Arguments* my, Index tile) {
    int start = 0, end = my->keys;
#if HAS_STARTS || HAS_ENDS
    start = my->keys;
    end = 0;
    UNROLLED for (int first = 0; first < ROWS; first += 32) {
        const Row row = row_of(my, tile, (first + LANE) % ROWS);
        start = min(start, (int)row.start / 32 * 32);
        end = max(end, (int)row.end);
    }
    asm volatile("redux.sync.min.s32 %0, %0, -1; redux.sync.max.s32 %1, %1, -1;" : "+r"(start), "+r"(end));
#endif
    return (int2)(start, end);
}

KERNEL(tensor_attention) {
    const Arguments my = ARGUMENTS;
    const int across = LANE % 4, first = WARP / SHARERS * 16 + LANE / 4, sharer = WARP % SHARERS;
    Index tile = get_group_id(0);
    const int split = peel(&tile, KEY_SPLITS), stride = KEY_SPLITS * SHARERS * 32;
    const Row upper = row_of(&my, tile, first), lower = row_of(&my, tile, first + 8);
    const int2 seen = keys_seen(&my, tile);
    const Index first_key = seen.x + (split * SHARERS + sharer) * 32, end_key = seen.y;
#if SHARERS == 1
    local Staged staged;
    Part part;
    if (first_key < end_key) read_part(&part, &my, &upper, first_key);
#endif
    Left queries[SLICES];
    UNROLLED for (int slice = 0; slice < SLICES; slice++) {
        const int feature = 16 * slice + 4 * across;
        const bool exists = feature < DEPTH;
        queries[slice] = left_of(four_at(upper.q, feature, exists), four_at(lower.q, feature, exists));
    }
    float2 largest = -INFINITY, total = 0;
    float4 sums[BANDS][4] = {0};

    _Pragma("unroll 1") for (Index start = first_key; start < end_key; start += stride) {
#if SHARERS == 1
        stage(&staged, &part);
        if (start + stride < end_key) read_part(&part, &my, &upper, start + stride);
#endif
        const float2 before = largest;
        float4 scores[4];
        UNROLLED for (int eight = 0; eight < 4; eight++) {
            scores[eight] = 0;
            UNROLLED for (int slice = 0; slice < SLICES; slice++) {
                const Right k = KEY(&my, &upper, start, eight, slice);
                const float4 dots = plus_products(SPLITS ? (float4)0 : scores[eight], &queries[slice], k);
                scores[eight] = SPLITS ? scores[eight] + dots : dots;
            }
        }
        UNROLLED for (int eight = 0; eight < 4; eight += 2) {
            const Index key = start + key_of(eight, 2 * across);
            const float4 above = scores_of(&my, &upper, key, (float4)(scores[eight].xy, scores[eight + 1].xy));
            const float4 below = scores_of(&my, &lower, key, (float4)(scores[eight].zw, scores[eight + 1].zw));
            scores[eight] = (float4)(above.xy, below.xy);
            scores[eight + 1] = (float4)(above.zw, below.zw);
        }
        UNROLLED for (int eight = 0; eight < 4; eight++)
            largest = fmax(largest, fmax(scores[eight].xz, scores[eight].yw));
        largest = (float2)(largest_in_row(largest.x), largest_in_row(largest.y));

        const float2 shift = SHIFT_FOR(largest), decay = native_exp(before - shift);
        Left weights[2];
        total *= decay;
        UNROLLED for (int sixteen = 0; sixteen < 2; sixteen++) {
            const float4 a = native_exp(scores[2 * sixteen] - shift.xxyy);
            const float4 b = native_exp(scores[2 * sixteen + 1] - shift.xxyy);
            total += (a.xz + a.yw) + (b.xz + b.yw);
            weights[sixteen] = left_of((float4)(a.xy, b.xy), (float4)(a.zw, b.zw));
        }

        UNROLLED for (int band = 0; band < BANDS; band++) {
            float4 partial[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                sums[band][i] *= decay.xxyy;
                partial[i] = SPLITS ? (float4)0 : sums[band][i];
            }
            UNROLLED for (int sixteen = 0; sixteen < 2; sixteen++)
                UNROLLED for (int i = 0; i < 4; i++) {
                    const Right v = VALUE(&my, &upper, start, sixteen, band, i);
                    partial[i] = plus_products(partial[i], &weights[sixteen], v);
                }
            UNROLLED for (int i = 0; i < 4; i++) sums[band][i] = SPLITS ? sums[band][i] + partial[i] : partial[i];
        }
    }
    total = (float2)(sum_in_row(total.x), sum_in_row(total.y));

    // A thread's results come in quarters: two fours of features of each band in its upper row, and two in its lower.
    Partial own[4][BANDS];
    UNROLLED for (int band = 0; band < BANDS; band++) {
        const float4* x = sums[band];
        own[0][band] = (Partial){(float4)(x[0].x, x[1].x, x[2].x, x[3].x), largest.x, total.x};
        own[1][band] = (Partial){(float4)(x[0].y, x[1].y, x[2].y, x[3].y), largest.x, total.x};
        own[2][band] = (Partial){(float4)(x[0].z, x[1].z, x[2].z, x[3].z), largest.y, total.y};
        own[3][band] = (Partial){(float4)(x[0].w, x[1].w, x[2].w, x[3].w), largest.y, total.y};
    }
#if SHARERS > 1  // each finishes one quarter
    local float4 shared_sums[SHARERS][4][BANDS][32];
    local float2 shared_scales[SHARERS][4][32];
    UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
        shared_scales[sharer][quarter][LANE] = (float2)(own[quarter][0].largest, own[quarter][0].total);
        UNROLLED for (int band = 0; band < BANDS; band++)
            shared_sums[sharer][quarter][band][LANE] = own[quarter][band].sums;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int band = 0; band < BANDS; band++) {
        Partial partials[SHARERS];
        UNROLLED for (int other = 0; other < SHARERS; other++) {
            const float2 scales = shared_scales[other][sharer][LANE];
            partials[other] = (Partial){shared_sums[other][sharer][band][LANE], scales.x, scales.y};
        }
        own[0][band] = merged(partials, SHARERS);
    }
#endif

    uint spoiled = 0;  // a bit for each four, so that the slow way is spelt only once
    UNROLLED for (int turn = 0; turn < 4 / SHARERS; turn++) {
        const int quarter = turn + sharer;
        const Row row = row_of(&my, tile, first + quarter / 2 * 8);
        UNROLLED for (int band = 0; band < BANDS; band++) {
            const int feature = feature_of(quarter, band);
            if (!row.exists || feature >= FEATURES) continue;
#if KEY_SPLITS > 1
            global float* partial = my.partials + (row.number * KEY_SPLITS + split) * (FEATURES + 4);
            *(global float4*)(partial + feature) = own[turn][band].sums;
            if (!feature) *(global float2*)(partial + FEATURES) = (float2)(own[turn][0].largest, own[turn][0].total);
#else
            store_result(&my, &row, feature, own[turn][band]);
            spoiled |= is_spoiled(own[turn][band]) << (4 * band + quarter);
#endif
        }
    }
    _Pragma("unroll 1") for (int four = 0; spoiled >> four; four++) {
        if (spoiled >> four & 1) {
            const Row row = row_of(&my, tile, first + four % 4 / 2 * 8);
            const int feature = feature_of(four % 4, four / 4);
            const bool is_second = SHARERS == 1 && four % 4 >= 2;
            const float top = is_second ? largest.y : own[0][0].largest, sum = is_second ? total.y : own[0][0].total;
            store_result(&my, &row, feature, (Partial){weighted_values(&my, &row, feature, top), top, sum});
        }
    }
}
