// From the sums of tensor_attention.cl to results.

// Four features of a row, over some of its keys. `sums` and `total` are of weights relative to the score `largest`.
typedef struct { float4 sums; float largest, total; } Partial;

INLINE Partial merged(const Partial* partials, int count) {
    Partial whole = {(float4)0, -INFINITY, 0};
    UNROLLED for (int i = 0; i < count; i++) whole.largest = fmax(whole.largest, partials[i].largest);
    UNROLLED for (int i = 0; i < count; i++) {
        const float weight = native_exp(partials[i].largest - SHIFT_FOR(whole.largest));
        whole.sums += partials[i].sums * weight;
        whole.total += partials[i].total * weight;
    }
    return whole;
}

// Tensor cores multiply a hidden Inf or NaN by its weight of zero.
INLINE bool is_spoiled(Partial whole) { return HIDES && whole.total > 0 && !all(isfinite(whole.sums)); }

// The slow way, which reads no value whose weight is zero.
INLINE float4 weighted_values(const Arguments* my, const Row* row, int feature, float largest) {
    float4 sums = 0;
    _Pragma("unroll 1") for (Index key = row->start; key < row->end; key++) {
        float dot = 0;
        _Pragma("unroll 1") for (int at = 0; at < DEPTH; at++)
            dot += row->q[at] * CACHED(row->k, key * my->k_strides[2] + at);
        const float weight = exp(score_of(my, row, key, dot) - largest);
        if (weight != 0) sums += weight * FOUR_CACHED(row->v + key * my->v_strides[2], feature);
    }
    return sums;
}

INLINE void store_result(const Arguments* my, const Row* row, int feature, Partial whole) {
    const float factor = normalised(my, row, 1, whole.largest, whole.total);
    STORE_FOUR(my->out + row->out + feature, whole.total > 0 ? whole.sums * factor : (float4)factor);
}
