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

// From a multiple of eight on, with zeros past the end.
INLINE float8 eight_weights(const Arguments* my, Index k, Index column) {
    float x[8];
#if BLOCK % 8
    UNROLLED for (int i = 0; i < 8; i++) x[i] = weight_at(my, min(k + i, my->depth - 1), column);
#else
    const Index eight = min(k, my->depth - 1) / 8, block = eight / (BLOCK / 8);
    global const uchar* bytes = bytes_of(my, column) + eight * BITS;
    const ulong bits = BITS == 8 ? *(global const ulong*)bytes : BITS == 4 ? *(global const uint*)bytes
                     : BITS == 2 ? *(global const ushort*)bytes : *bytes;
    const float zero = zero_of(my, column, block), scale = scale_of(my, column, block);
    UNROLLED for (int i = 0; i < 8; i++) x[i] = (((uint)(bits >> i * BITS) & ((1 << BITS) - 1)) - zero) * scale;
#endif
    UNROLLED for (int i = 0; i < 8; i++) x[i] = k + i < my->depth ? x[i] : 0;
    return vload8(0, x);
}
