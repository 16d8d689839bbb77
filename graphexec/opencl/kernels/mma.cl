// The steps of tensor_product.cl on cards without `wgmma`, where each warp loads B into registers and multiplies alone.
//
// All threads fill the ring's panels, STAGES - 1 steps early. On Turing they wait for that, and later cards do not.

typedef struct { uint4 panels[STAGES][K_SLICES * RING_PLANES][PLANE_BYTES / 16]; } __attribute__((aligned(128))) Ring;

#ifdef BLOCK  // B is quantised in blocks, and each thread widens eight weights of a column at a time
#include "blockwise.cl"

INLINE void fill(local Ring* ring, Turn turn) {
    if (turn.number >= turn.count) return;
    UNROLLED for (int first = 0; first < STEP / 8 * TILE_COLUMNS; first += THREADS) {
        const uint at = first + get_local_id(0), eight = at % (STEP / 8), place = at / (STEP / 8);
        const Index column = min(turn.first.column + column_in(place / 8, place % 8), turn.my->columns - 1);
        const Index k = turn.first.start + turn.number * STEP + 8 * eight;
        const float8 x = eight_weights(turn.my, k, column) * (1 / UNIT(turn.my, column));
        const float2 pairs[4] = {x.s01, x.s23, x.s45, x.s67};
        UNROLLED for (int plane = 0; plane < PLANES; plane++) {
            local uint* words = (local uint*)ring->panels[turn.number % STAGES][eight / 4 * PLANES + plane];
            UNROLLED for (int chunk = 0; chunk < 4; chunk++)
                words[place / 8 * BLOCK_WORDS + chunk * 32 + place % 8 * 4 + eight % 4] = plane_of(pairs[chunk], plane);
        }
    }
}
#else
INLINE void fill(local Ring* ring, Turn turn) {
    const Slices b = slices_of(turn);
    UNROLLED for (int first = 0; first < K_SLICES * RING_PLANES * PLANE_BYTES / 16; first += THREADS) {
        const uint at = first + get_local_id(0), part = at / (PLANE_BYTES / 16), within = at % (PLANE_BYTES / 16);
        if (part < K_SLICES * RING_PLANES && turn.number < turn.count) {
            local uint4* target = &ring->panels[turn.number % STAGES][part][within];
            global const uint* source = plane_at(b, part / RING_PLANES, part % RING_PLANES) + 4 * within;
#if TENSOR_CORES == TURING
            *target = *(global const uint4*)source;
#else
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(ADDRESS(target)), "l"(source) : "memory");
#endif
        }
    }
#if TENSOR_CORES != TURING
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
#endif

INLINE void open_ring(local Ring* ring, Turn first) {
    UNROLLED for (int stage = 0; stage < STAGES - 1; stage++) fill(ring, later(first, stage));
}

// A thread's words of a slice's block, for two products.
INLINE uint4 load_block(local const uint4* block) {
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(ADDRESS(block + get_local_id(0) % 32)) : "memory");
    return (uint4)(x, y, z, w);
}

INLINE void start_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, Turn turn) {
#if TENSOR_CORES != TURING
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    fill(ring, later(turn, STAGES - 1));
    if (A_PLANES > 1) UNROLLED for (int i = 0; i < SUMS; i++) sums[i] = 0;
}

INLINE void end_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, Turn turn) {
    local const uint4 (*panel)[PLANE_BYTES / 16] = ring->panels[turn.number % STAGES];
    UNROLLED for (int block = 0; block < TILE_COLUMNS / 8; block++) {
        uint4 words[RING_PLANES][K_SLICES];
        UNROLLED for (int plane = 0; plane < RING_PLANES; plane++)
            UNROLLED for (int slice = 0; slice < K_SLICES; slice++)
                words[plane][slice] = load_block(&panel[slice * RING_PLANES + plane][block * 32]);
        EACH_PAIR_OF_PLANES(left, right, A_PLANES, RING_PLANES)
            UNROLLED for (int i = 0; i < SIXTEENS; i++)
                multiply_add(sums + 4 * block, a[left][i], i % 2 ? words[right][i / 2].zw : words[right][i / 2].xy);
    }
}
