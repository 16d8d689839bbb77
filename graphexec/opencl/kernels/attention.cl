// What the attention kernels share. The rows of a key head are the queries of all the heads that read it.

typedef struct {
    global const float *q, *k, *v, *mask;
    global float* out;
    bool exists;  // a row past the end repeats the last
} Row;

#define AT(name, head, token) \
    (my->name + batch * my->name##_strides[0] + (head) * my->name##_strides[1] + (token) * my->name##_strides[2])

INLINE Row row_of(const Arguments* my, int rows_in_group, int within) {
    const Index rows = my->group * my->queries;
    Index batch = get_group_id(0);
    const Index row = peel(&batch, CEIL_DIV(rows, rows_in_group)) * rows_in_group + within;
    const Index key_head = peel(&batch, my->key_heads);
    Index head = min(row, rows - 1);
    const Index query = peel(&head, my->queries);
    head += key_head * my->group;
    Row result = {AT(q, head, query), AT(k, key_head, 0), AT(v, key_head, 0), 0, AT(out, head, query), row < rows};
#if MASKED
    result.mask = AT(mask, head, query);
#endif
    return result;
}

INLINE float score_of(const Arguments* my, const Row* row, Index key, float dot) {
    float score = dot * my->scale;
#if MASKED
    score += row->mask[min(key, my->keys - 1) * my->mask_strides[3]];
#endif
    return key < my->keys ? score : -INFINITY;
}

// These take vectors. The first is what scores are taken from before exp, given the largest so far.
#define SHIFT_FOR(largest) (largest == -INFINITY ? 0.0f : largest)
#define DIVIDES_ANYWAY(my) (-(int)((my)->keys && !NAN_TO_ZERO))  // all bits, which is a vector's true
#define NORMALISED(my, sums, total) ((total > 0) | DIVIDES_ANYWAY(my) ? sums * (1 / total) : 0.0f)
