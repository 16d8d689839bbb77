// How a warp of tensor_attention.cl comes by its operands from 32 keys and their values.
//
// A sum's order is free, so each thread reads neighbours. Even so a load touches many lines, which the cache looks up
// one by one. So warps that take the same keys each read and convert a part, one step early, and share it in local
// memory. SHARERS take different keys, and read them straight into registers.

// Which of 32 keys is in a column of one of the four products. A thread's columns make runs of four.
INLINE int key_of(int eight, int column) { return eight / 2 * 16 + column / 2 * 4 + eight % 2 * 2 + column % 2; }

INLINE float4 read_key(const Arguments* my, const Row* row, Index start, int eight, int slice) {
    const Index key = min(start + key_of(eight, LANE / 4), my->keys - 1);
    const int feature = 16 * slice + LANE % 4 * 4;
    return DEPTH % 16 == 0 || feature < DEPTH ? FOUR_CACHED(row->k + key * my->k_strides[2], feature) : (float4)0;
}

typedef struct { float4 features[4]; } Values;  // each of the thread's run of four keys

INLINE Values read_values(const Arguments* my, const Row* row, Index start, int sixteen, int band) {
    const int feature = 32 * band + LANE / 4 * 4;
    const bool exists = FEATURES % 32 == 0 || feature < FEATURES;
    float4 v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        const Index key = start + key_of(2 * sixteen, LANE % 4 * 2) + i;
        v[i] = exists && key < my->keys ? FOUR_CACHED(row->v + key * my->v_strides[2], feature) : (float4)0;
    }
    return (Values){{(float4)(v[0].x, v[1].x, v[2].x, v[3].x), (float4)(v[0].y, v[1].y, v[2].y, v[3].y),
                     (float4)(v[0].z, v[1].z, v[2].z, v[3].z), (float4)(v[0].w, v[1].w, v[2].w, v[3].w)}};
}

#if SHARERS == 1
#define WARPS (THREADS / 32)
#define EACH_OWN(item, count) \
    UNROLLED for (int own = 0, item = WARP; own * WARPS < (count); own++, item += WARPS) if (item < (count))

typedef struct { Right keys[4 * SLICES][32], values[2 * BANDS][4][32]; } Staged;
typedef struct { float4 keys[SLICES]; Values values[(BANDS + 1) / 2]; } Part;

INLINE void read_part(Part* part, const Arguments* my, const Row* row, Index start) {
    EACH_OWN(item, 4 * SLICES) part->keys[own] = read_key(my, row, start, item % 4, item / 4);
    EACH_OWN(item, 2 * BANDS) part->values[own] = read_values(my, row, start, item % 2, item / 2);
}

INLINE void stage(local Staged* staged, const Part* part) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(item, 4 * SLICES) staged->keys[item][LANE] = right_of(part->keys[own]);
    EACH_OWN(item, 2 * BANDS)
        UNROLLED for (int i = 0; i < 4; i++) staged->values[item][i][LANE] = right_of(part->values[own].features[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
}

#define KEY(my, row, start, eight, slice) staged.keys[4 * slice + eight][LANE]
#define VALUE(my, row, start, sixteen, band, i) staged.values[2 * band + sixteen][i][LANE]
#else
#define KEY(my, row, start, eight, slice) right_of(read_key(my, row, start, eight, slice))
#define VALUE(my, row, start, sixteen, band, i) right_of(read_values(my, row, start, sixteen, band).features[i])
#endif
