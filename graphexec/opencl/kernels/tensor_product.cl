// A tile of a product on Hopper's tensor cores.
//
// Each four warps make 64 rows. A thread reads its own elements of A straight into registers, one step early.
// The copy engine brings packed B into a ring of STAGES panels, whose barriers say when each is filled and free.
// (Reading further ahead gains nothing, since a wait for one load is a wait for all. Deeper steps do.)
#include "product.cl"
#include "split.cl"

#define SM_90A "//sm_90a "  // the engine uncomments these lines
#define BLOCK_BYTES (8 * 32 * 4 * PLANES)
#define SLAB_BYTES (TILE_COLUMNS / 8 * BLOCK_BYTES)
#define SLABS (STEP / 32)
#define SUMS (TILE_COLUMNS / 2)
#define ADDRESS(pointer) ((uint)(size_t)(pointer))

typedef struct {
    uint4 panels[STAGES][SLABS][SLAB_BYTES / 16];
    ulong filled[STAGES], free[STAGES];
} Ring;

INLINE void await(local ulong* signals, uint step) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(ADDRESS(signals + step % STAGES)), "r"(step / STAGES % 2) : "memory");
    while (!done);
}

INLINE void fill(local Ring* ring, const Arguments* my, global const uint* b, uint step) {
    const uint filled = ADDRESS(&ring->filled[step % STAGES]);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(filled), "n"(SLABS * SLAB_BYTES) : "memory");
    UNROLLED for (int slab = 0; slab < SLABS; slab++)
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                :: "r"(ADDRESS(ring->panels[step % STAGES][slab])),
                "l"(b + ((Index)step * SLABS + slab) * my->b_strides[0]), "n"(SLAB_BYTES), "r"(filled) : "memory");
}

INLINE void open_ring(local Ring* ring, const Arguments* my, global const uint* b, uint steps) {
    UNROLLED for (int stage = 0; stage < STAGES; stage++) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(ADDRESS(&ring->filled[stage])) : "memory");
        asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                     :: "r"(ADDRESS(&ring->free[stage])), "n"(THREADS / 32) : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    UNROLLED for (uint step = 0; step < STAGES; step++)
        if (step < steps) fill(ring, my, b, step);
}

// Eight rows of a panel, for `wgmma`: the bytes to the next block, those to the next chunk, and the address, over 16.
INLINE ulong describe(uint panel, int plane, int eight) {
    const uint offset = eight / 4 * SLAB_BYTES + plane * 1024 + eight % 4 * 256;
    return (ulong)(BLOCK_BYTES / 16) << 32 | ((128 / 16 << 16) + panel % 0x40000 / 16 + offset / 16);
}

// A thread's elements of a step: four of every sixteen, from each of its two rows.
INLINE void read_step(float4 x[][2], const Arguments* my, const Tile* tile, const Place* rows, uint step) {
    const Index k = tile->start + step * STEP + get_local_id(0) % 4 * 4;
    UNROLLED for (int i = 0; i < STEP / 16; i++)
        UNROLLED for (int row = 0; row < 2; row++) x[i][row] = four_of_a(my, tile, &rows[row], k + 16 * i);
}

// These two keep the compiler from moving a use of registers across the start or the end of `wgmma`.
INLINE void pin(float* sums) {
    UNROLLED for (int i = 0; i < SUMS; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}

INLINE uint4 pinned(uint4 a) {
    uint x = a.x, y = a.y, z = a.z, w = a.w;
    asm volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
    return (uint4)(x, y, z, w);
}

// Returns with the tensor cores at work on `sums`.
INLINE void start_step(float* sums, const float4 x[][2], local Ring* ring, uint step) {
    uint4 a[PLANES][STEP / 8];
    UNROLLED for (int eight = 0; eight < STEP / 8; eight++) {
        const float8 both = (float8)(x[eight / 2][0], x[eight / 2][1]);
        const float4 own = eight % 2 ? both.s2637 : both.s0415;
        a[0][eight] = pinned(highs(own));
        if (PLANES == 2) a[PLANES - 1][eight] = pinned(pairs(own, true));
    }
    const uint panel = ADDRESS(ring->panels[step % STAGES]);
    await(ring->filled, step);
    pin(sums);
    asm volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
#if PLANES == 2
    MULTIPLY_BF16(sums, a[1][0], describe(panel, 1, 0), 0);
    UNROLLED for (int eight = 1; eight < STEP / 8; eight++)
        MULTIPLY_BF16(sums, a[1][eight], describe(panel, 1, eight), 1);
#endif
    UNROLLED for (int eight = 0; eight < STEP / 8; eight++)
        MULTIPLY_TF32(sums, a[0][eight], describe(panel, 0, eight), 1);
    asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
}

INLINE void end_step(float* sums, local Ring* ring, uint step) {
    asm volatile("bar.warp.sync -1;" ::: "memory");
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    if (get_local_id(0) % 32 == 0)
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(ADDRESS(&ring->free[step % STAGES])) : "memory");
}

KERNEL(tensor_product) {
    local Ring ring __attribute__((aligned(128)));
    const Arguments my = ARGUMENTS;
    const Tile tile = tile_of_group(&my);
    const int thread = get_local_id(0), row = thread / 32 * 16 + thread % 32 / 4;
    const uint steps = CEIL_DIV(tile.end - tile.start, STEP);
    global const uint* matrix = my.b + start_of_b(&my, &tile);
    global const uint* b = matrix + tile.start / 32 * my.b_strides[0] + tile.column * 32 * PLANES;
    const Place rows[2] = {row_of_a(&my, &tile, row), row_of_a(&my, &tile, row + 8)};
    float4 x[STEP / 16][2];
    read_step(x, &my, &tile, rows, 0);
    if (thread == 0) open_ring(&ring, &my, b, steps);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Tensor cores round their sums towards zero. For float32's accuracy each step starts afresh, and is added here.
    float sums[SUMS] = {0}, partial[SUMS] = {0};
    _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
        start_step(partial, x, &ring, step);
        read_step(x, &my, &tile, rows, step + 1);
        if (thread == 0 && step > 0 && step - 1 + STAGES < steps) {
            await(ring.free, step - 1);
            fill(&ring, &my, b, step - 1 + STAGES);
        }
        end_step(partial, &ring, step);
        UNROLLED for (int i = 0; i < SUMS; i++) sums[i] = PLANES == 2 ? sums[i] + partial[i] : partial[i];
    }

    UNROLLED for (int lower = 0; lower < 2; lower++)
        if (tile.row + row + 8 * lower < my.rows)
            UNROLLED for (int column = 0; column < TILE_COLUMNS; column += 16) {
                const float* own = sums + column / 2 + 2 * lower;
                const float4 four = (float4)(own[0], own[1], own[4], own[5]);
                store_four(&my, &tile, row + 8 * lower, column + thread % 4 * 4, four);
            }
}
