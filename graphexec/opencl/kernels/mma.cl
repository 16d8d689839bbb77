// The steps of tensor_product.cl on cards without `wgmma`, where each warp loads B into registers and multiplies alone.
//
// All threads fill the ring's panels, STAGES - 1 steps early. On Turing they wait for that, and later cards do not.

typedef struct { uint4 panels[STAGES][K_SLICES][K_SLICE_BYTES / 16]; } __attribute__((aligned(128))) Ring;

INLINE void fill(local Ring* ring, const KSlices* b, uint step) {
    UNROLLED for (int first = 0; first < K_SLICES * K_SLICE_BYTES / 16; first += THREADS) {
        const uint at = first + get_local_id(0), slice = at / (K_SLICE_BYTES / 16), within = at % (K_SLICE_BYTES / 16);
        if (slice < K_SLICES && step < b->steps) {
            local uint4* target = &ring->panels[step % STAGES][slice][within];
            global const uint4* source = (global const uint4*)k_slice_of(b, step, slice) + within;
#if TENSOR_CORES == TURING
            *target = *source;
#else
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(ADDRESS(target)), "l"(source) : "memory");
#endif
        }
    }
#if TENSOR_CORES != TURING
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

INLINE void open_ring(local Ring* ring, const KSlices* b) {
    UNROLLED for (uint step = 0; step < STAGES - 1; step++) fill(ring, b, step);
}

// A thread's words of a slice's block, for two products.
INLINE uint4 load_block(local const uint4* block) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(ADDRESS(block + get_local_id(0) % 32)) : "memory");
    return (uint4)(x, y, z, w);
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

INLINE void start_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, const KSlices* b, uint step) {
#if TENSOR_CORES != TURING
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    fill(ring, b, step + STAGES - 1);
    if (!FLOAT16) UNROLLED for (int i = 0; i < SUMS; i++) sums[i] = 0;
}

INLINE void end_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, const KSlices* b, uint step) {
    UNROLLED for (int block = 0; block < TILE_COLUMNS / 8; block++) {
        uint4 words[PLANES][K_SLICES];
        UNROLLED for (int plane = 0; plane < PLANES; plane++)
            UNROLLED for (int slice = 0; slice < K_SLICES; slice++)
                words[plane][slice] = load_block(&ring->panels[step % STAGES][slice][(block * PLANES + plane) * 32]);
        EACH_PAIR_OF_PLANES(left, right)
            UNROLLED for (int i = 0; i < SIXTEENS; i++)
                multiply_add(sums + 4 * block, a[left][i], i % 2 ? words[right][i / 2].zw : words[right][i / 2].xy);
    }
}
