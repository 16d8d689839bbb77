// What the attention kernels share. The rows of a key head are the queries of all the heads that read it.

#define HIDING -1e30f  // as in ops/attention.py
#define HIDES (HAS_MASK || HAS_STARTS || HAS_ENDS)

#if HALVES
typedef half Cached;
#define CACHED(row, at) vload_half(at, row)
#define FOUR_CACHED(row, at) vload_half4(0, (row) + (at))
#else
typedef float Cached;
#define CACHED(row, at) (row)[at]
#define FOUR_CACHED(row, at) (*(global const float4*)((row) + (at)))
#endif

typedef struct {
    global const float *q, *mask;
    global const Cached *k, *v;
    Index out;  // the offset of its results
    Index start, end;  // of the keys that it sees
    Index number;  // among all rows
    float sink;
    bool exists;  // a row past the end repeats the last
} Row;

#define AT(name, head, token) \
    (my->name + batch * my->name##_strides[0] + (head) * my->name##_strides[1] + (token) * my->name##_strides[2])

INLINE Row row_of(const Arguments* my, Index tile, int within) {
    const Index rows = my->group * my->queries;
    Index batch = tile;
    const Index row = peel(&batch, CEIL_DIV(rows, ROWS)) * ROWS + within;
    const Index number = batch * rows + row;
    const Index key_head = peel(&batch, my->key_heads);
    Index head = min(row, rows - 1);
    const Index query = peel(&head, my->queries);
    head += key_head * my->group;
    Row result = {.q = AT(q, head, query), .number = number, .end = my->keys, .exists = row < rows};
    result.out = AT(out, head, query) - my->out;
    result.k = (global const Cached*)AT(k, key_head, 0);
    result.v = (global const Cached*)AT(v, key_head, 0);
#if HAS_MASK
    result.mask = AT(mask, head, query);
#endif
#if HAS_STARTS
    result.start = clamp(*AT(starts, head, query), 0L, (long)my->keys);
#endif
#if HAS_ENDS
    result.end = clamp(*AT(ends, head, query), 0L, (long)my->keys);
#endif
#if HAS_SINKS
    result.sink = *AT(sinks, head, query);
#endif
    return result;
}

// These take vectors too.
#if CAPPED
#define SCALED(my, dots) (tanh((dots) * ((my)->scale / (my)->softcap)) * (my)->softcap)
#else
#define SCALED(my, dots) ((dots) * (my)->scale)
#endif
#define MASKED(scores, mask) ((mask) <= HIDING ? (mask) : (scores) + (mask))
#define SHIFT_FOR(largest) (largest == -INFINITY ? 0.0f : largest)  // is taken from scores before exp
#define TIMES_WEIGHT(x, weight) (HIDES ? ((weight) == 0 ? 0.0f : (x) * (weight)) : (x) * (weight))

INLINE float score_of(const Arguments* my, const Row* row, Index key, float dot) {
    float score = SCALED(my, dot);
#if HAS_MASK
    const float mask = row->mask[min(key, my->keys - 1) * my->mask_strides[3]];
    score = MASKED(score, mask);
#endif
    return row->start <= key && key < row->end ? score : -INFINITY;
}

// `sum` and `total` are of weights relative to the score `largest`.
INLINE float normalised(const Arguments* my, const Row* row, float sum, float largest, float total) {
    if (total > 0) return sum * (1 / (HAS_SINKS ? total + exp(row->sink - largest) : total));
    return NAN_TO_ZERO || (total == 0 && (BLIND_TO_ZERO || HAS_SINKS || !my->keys)) ? 0.0f : NAN;
}
