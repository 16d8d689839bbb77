// Packs B as packed.cl describes. A thread takes a span of the slices of one column.
#include "packed.cl"

#ifdef BLOCK
#include "blockwise.cl"

INLINE void read_slice(float* x, const Arguments* my, Index matrix, Index k, Index column) {
    UNROLLED for (int i = 0; i < 4; i++) vstore8(eight_weights(my, k + 8 * i, column), i, x);
}
#else
INLINE void read_slice(float* x, const Arguments* my, Index matrix, Index k, Index column) {
    global const float* top = my->b + offset_of(matrix, BATCH_RANK, my->batch_shape, my->batch_strides);
    UNROLLED for (int i = 0; i < 32; i++)
        x[i] = k + i < my->depth ? top[(k + i) * my->strides[0] + column * my->strides[1]] : 0;
}
#endif

// Near-ties go the way that repays what the column's earlier weights lost. The errors then add up to next to nothing,
// so that activations with a common mean, as rectified ones have, do not gather them into a bias.
INLINE float to_eleven_bits(float x, float* lost) {
    const float quarter_ulp = as_float(as_uint(x) & EXPONENT_BITS) * 0x1p-12f;
    const float rounded = from_float16(to_float16(x + clamp(*lost / 4, -0.99f * quarter_ulp, 0.99f * quarter_ulp)));
    *lost += x - rounded;
    return rounded;
}

// Zero would turn an infinity in A into NaN.
INLINE float at_least(float x, float least) { return x == 0 ? 0 : copysign(fmax(fabs(x), least), x); }

#if ELEMENTS == INT16
#define ROUNDED(x) fmin(rint(at_least(x, 1)), SHRT_MAX)
#define plane_of(x, plane) as_uint(convert_short2(x))
#elif ELEMENTS == FLOAT16 && PLANES == 1
#define ROUNDED(x) to_eleven_bits(at_least(x, 0x1p-24f), &lost)
#else
#define ROUNDED(x) (x)
#endif

KERNEL(pack) {
    const Arguments my = ARGUMENTS;
    const Index places = CEIL_DIV(my.columns, 16) * 16;
    Index matrix = get_global_id(0);
    if (matrix >= my.count) return;
    const Index place = peel(&matrix, places), first = peel(&matrix, my.spans) * my.span;
    const Index column = column_in(place / 8, place % 8);
    const float scale = 1 / UNIT(&my, matrix * places + column);
    float lost = 0;
    for (Index slice = first; slice < first + my.span; slice++) {
        float x[32] = {0};
        if (column < my.columns) read_slice(x, &my, matrix, 32 * slice, column);
        UNROLLED for (int i = 0; i < 32; i++) x[i] = ROUNDED(x[i] * scale);
        global uint4* out = (global uint4*)my.out + (matrix * my.spans * my.span + slice) * PLANES * places * 4;
        UNROLLED for (int plane = 0; plane < PLANES; plane++)
            UNROLLED for (int chunk = 0; chunk < 4; chunk++) {
                uint words[4];
                UNROLLED for (int word = 0; word < 4; word++) {
                    const int k = FOUR_AT(word, chunk / 2) + chunk % 2 * 2;
                    words[word] = plane_of((float2)(x[k], x[k + 1]), plane);
                }
                out[plane * places * 4 + place / 8 * 32 + chunk * 8 + place % 8] = vload4(0, words);
            }
    }
}
