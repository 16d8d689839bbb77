// Packs B for tensor_product.cl, as [matrix][slice of 32 rows][block of 8 columns][plane][chunk][column][4 words].
//
// That is how tensor cores read local memory, so any tile's slice is one plain copy. Rows and columns are shuffled so
// that the elements which they give one thread are neighbours, in A and in the result.
#include "planes.cl"

#ifdef BLOCK
#include "blockwise.cl"
#define ELEMENT(matrix, k, column) weight_at(&my, k, column)
#else
#define ELEMENT(matrix, k, column) \
    my.b[offset_of(matrix, BATCH_RANK, my.batch_shape, my.batch_strides) + k * my.strides[0] + column * my.strides[1]]
#endif

// Nothing rounds to zero, which would turn an infinity in A into NaN.
INLINE uint in_units(float x, float unit) {
    return x == 0 ? 0 : to_float16(copysign(fmax(fabs(x / unit), 0x1p-24f), x));
}

KERNEL(pack) {
    const Arguments my = ARGUMENTS;
    const Index at = get_global_id(0), within = at % 8, chunk = at / 8 % 4;
    if (at >= my.count) return;
    Index matrix = at / 32;
    const Index block = peel(&matrix, CEIL_DIV(my.columns, 16) * 2), slice = peel(&matrix, my.k_slices);
    const Index column = block / 2 * 16 + within / 2 * 4 + block % 2 * 2 + within % 2;
    float x[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        const Index k = 32 * slice + chunk / 2 * 16 + i / 2 * 4 + chunk % 2 * 2 + i % 2;
        x[i] = k < my.depth && column < my.columns ? ELEMENT(matrix, k, column) : 0;
    }
    UNROLLED for (int plane = 0; plane < PLANES; plane++) {
        uint words[4];
        UNROLLED for (int i = 0; i < 4; i++) {
#if FLOAT16
            const float unit = my.units[matrix * CEIL_DIV(my.columns, 16) * 16 + column];
            words[i] = in_units(x[2 * i], unit) | in_units(x[2 * i + 1], unit) << 16;
#else
            words[i] = plane_of((float2)(x[2 * i], x[2 * i + 1]), plane);
#endif
        }
        ((global uint4*)my.out)[(at / 32 * PLANES + plane) * 32 + at % 32] = vload4(0, words);
    }
}
