// The products of tensor_attention.cl, sixteen terms at a time. A thread holds four of them, in each of two rows.
//
// With SPLITS, floats are planes of bfloat16, which give float32's accuracy. Otherwise they are TF32, which keeps
// 11 bits of each. Both keep all of float32's range.
#define OPERAND_TYPES "bf16.bf16"
#include "bfloat16_planes.cl"
#include "warp.cl"

#if SPLITS
typedef struct { uint4 planes[3]; } Left;
typedef struct { uint2 planes[3]; } Right;

INLINE Left left_of(float4 upper, float4 lower) {
    return (Left){{planes_of(upper, lower, 0), planes_of(upper, lower, 1), planes_of(upper, lower, 2)}};
}

INLINE Right right_of(float4 x) {
    Right b;
    UNROLLED for (int plane = 0; plane < 3; plane++)
        b.planes[plane] = (uint2)(plane_of(x.xy, plane), plane_of(x.zw, plane));
    return b;
}

INLINE void add_products(float* sums, const Left* a, Right b) {
    EACH_PAIR_OF_PLANES(left, right, 3, 3) multiply_add(sums, a->planes[left], b.planes[right]);
}
#else
typedef struct { uint4 eights[2]; } Left;
typedef uint4 Right;

INLINE uint to_tf32(float x) {
    uint word;
#if TENSOR_CORES == HOPPER
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#endif
    return word;
}

INLINE uint4 eight_of(float2 upper, float2 lower) {
    return (uint4)(to_tf32(upper.x), to_tf32(lower.x), to_tf32(upper.y), to_tf32(lower.y));
}

INLINE Left left_of(float4 upper, float4 lower) {
    return (Left){{eight_of(upper.xy, lower.xy), eight_of(upper.zw, lower.zw)}};
}

INLINE Right right_of(float4 x) { return (uint4)(to_tf32(x.x), to_tf32(x.y), to_tf32(x.z), to_tf32(x.w)); }

INLINE void add_products(float* sums, const Left* a, Right b) {
    UNROLLED for (int i = 0; i < 2; i++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : FOUR_SUMS(sums)
            : "r"(a->eights[i].x), "r"(a->eights[i].y), "r"(a->eights[i].z), "r"(a->eights[i].w),
              "r"(i ? b.z : b.x), "r"(i ? b.w : b.y));
}
#endif

INLINE float4 plus_products(float4 c, const Left* a, Right b) {
    float sums[4] = {c.x, c.y, c.z, c.w};
    add_products(sums, a, b);
    return (float4)(sums[0], sums[1], sums[2], sums[3]);
}
