// What the threads of a warp do together on tensor cores. Four neighbours share two rows.

INLINE bool any_in_warp(bool own) {
    uint votes;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(votes) : "r"((uint)own));
    return votes;
}

INLINE float from_neighbour(float own, int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(own) : "r"(distance));
    return own;
}

INLINE float largest_in_row(float own) {
    own = fmax(own, from_neighbour(own, 1));
    return fmax(own, from_neighbour(own, 2));
}

INLINE float sum_in_row(float own) {
    own += from_neighbour(own, 1);
    return own + from_neighbour(own, 2);
}

#define FOUR_SUMS(sums) "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])

INLINE void multiply_add(float* sums, uint4 a, uint2 b) {
#if TENSOR_CORES == TURING
    UNROLLED for (int i = 0; i < 2; i++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : FOUR_SUMS(sums) : "r"(i ? a.z : a.x), "r"(i ? a.w : a.y), "r"(i ? b.y : b.x));
#else
    asm("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND_TYPES ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};" : FOUR_SUMS(sums) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

// The smallest products first, since tensor cores round their sums towards zero.
#define EACH_PAIR_OF_PLANES(left, right, lefts, rights)    \
    UNROLLED for (int rank = lefts - 1; rank >= 0; rank--) \
        UNROLLED for (int right = 0, left = rank; right < rights; right++, left--) if (left >= 0)

// Sixteen columns of A, as the tensor cores take them.
INLINE uint4 planes_of(float4 upper, float4 lower, int plane) {
    return (uint4)(plane_of(upper.xy, plane), plane_of(lower.xy, plane),
                   plane_of(upper.zw, plane), plane_of(lower.zw, plane));
}
