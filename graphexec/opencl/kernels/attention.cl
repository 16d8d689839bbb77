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

// What scores are taken from before exp, given the largest so far.
INLINE float shift_for(float largest) { return largest == -INFINITY ? 0 : largest; }

INLINE float normalised(const Arguments* my, float sum, float total) {
    return (NAN_TO_ZERO && !(total > 0)) || my->keys == 0 ? 0 : sum * (1 / total);
}
