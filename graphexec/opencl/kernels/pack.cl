// Packs B for tensor_product.cl, as [matrix][slab of 32 rows][block of 8 columns][plane][chunk][column][4 words].
//
// That is how `wgmma` reads local memory, so any tile's slab is one plain copy. Rows and columns are shuffled so that
// the elements which `wgmma` gives one thread are neighbours, in A and in the result.
#include "split.cl"

KERNEL(pack) {
    const Arguments my = ARGUMENTS;
    const Index at = get_global_id(0), within = at % 8, chunk = at / 8 % 8;
    if (at >= my.count) return;
    Index matrix = at / 64;
    const Index block = peel(&matrix, CEIL_DIV(my.columns, 16) * 2), slab = peel(&matrix, my.slabs);
    const Index column = block / 2 * 16 + within / 2 * 4 + block % 2 * 2 + within % 2;
    global const float* b = my.b + offset_of(matrix, BATCH_RANK, my.batch_shape, my.batch_strides);
    float x[4];
    UNROLLED for (int word = 0; word < 4; word++) {
        const Index k = 32 * slab + chunk / 4 * 16 + 4 * word + chunk % 4;
        x[word] = k < my.depth && column < my.columns ? b[k * my.strides[0] + column * my.strides[1]] : 0;
    }
    global uint4* out = (global uint4*)my.out + at / 64 * 64 * PLANES + at % 64;
    out[0] = highs(vload4(0, x));
    if (PLANES == 2) out[64] = pairs(vload4(0, x), false);
}
