// Weights that are quantised in blocks along the depth, as `BlockMatMul` takes them.

INLINE float scale_of(const Arguments* my, Index column, Index block) {
    return my->scales[column * my->blocks + block];
}

INLINE float zero_of(const Arguments* my, Index column, Index block) {
    return my->zeros[HAS_ONE_ZERO ? 0 : column * my->blocks + block];
}

INLINE global const uchar* bytes_of(const Arguments* my, Index column) {
    return my->quantised + column * my->blocks * (BLOCK * BITS / 8);
}

INLINE float weight_at(const Arguments* my, Index k, Index column) {
    const uint step = bytes_of(my, column)[k / (8 / BITS)] >> (k % (8 / BITS) * BITS) & ((1 << BITS) - 1);
    return (step - zero_of(my, column, k / BLOCK)) * scale_of(my, column, k / BLOCK);
}
