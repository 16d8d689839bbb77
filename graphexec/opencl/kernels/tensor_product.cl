// A tile of a product on Hopper's tensor cores.
//
// Each four warps make 64 rows. A thread reads its own elements of A straight into registers, AHEAD steps early.
// The copy engine brings packed B into a ring of STAGES panels, whose barriers say when each is filled and free.
#include "product.cl"
#include "split.cl"

#define SM_90A "//sm_90a "  // the engine uncomments these lines
#define BLOCK_BYTES (8 * STEP * 4 * PLANES)
#define PANEL_BYTES (TILE_COLUMNS / 8 * BLOCK_BYTES)
#define SUMS (TILE_COLUMNS / 2)
#define ADDRESS(pointer) ((uint)(size_t)(pointer))

typedef struct {
    uint4 panels[STAGES][PANEL_BYTES / 16];
    ulong filled[STAGES], free[STAGES];
} Ring;

INLINE void await(local ulong* signal, uint step) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(ADDRESS(signal)), "r"(step / STAGES % 2) : "memory");
    while (!done);
}

INLINE void fill(local Ring* ring, const Arguments* my, global const uint* b, uint step) {
    const uint panel = ADDRESS(ring->panels[step % STAGES]), filled = ADDRESS(&ring->filled[step % STAGES]);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(filled), "n"(PANEL_BYTES) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(panel), "l"(b + (Index)step * my->b_strides[0]), "n"(PANEL_BYTES), "r"(filled) : "memory");
}

INLINE void open_ring(local Ring* ring, const Arguments* my, global const uint* b, uint steps) {
    UNROLLED for (int stage = 0; stage < STAGES; stage++) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(ADDRESS(&ring->filled[stage])) : "memory");
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(ADDRESS(&ring->free[stage])), "n"(THREADS / 32) : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    UNROLLED for (uint step = 0; step < STAGES; step++)
        if (step < steps) fill(ring, my, b, step);
}

// Two chunks of a plane, for `wgmma`: the address, the bytes to the next chunk, and those to the next block.
INLINE ulong describe(uint panel, int plane, int quarter) {
    return (ulong)(BLOCK_BYTES / 16) << 32 | ((128 / 16 << 16) + panel % 0x40000 / 16 + plane * 64 + quarter * 16);
}

// A thread's elements of a step: [its two rows][halves of the step].
INLINE void read_step(float4 x[2][2], const Arguments* my, const Tile* tile, const Place* rows, uint step) {
    const Index k = tile->start + step * STEP + get_local_id(0) % 4 * 4;
    UNROLLED for (int row = 0; row < 2; row++)
        UNROLLED for (int side = 0; side < 2; side++) x[row][side] = four_of_a(my, tile, &rows[row], k + 16 * side);
}

// Keeps the compiler from moving a use of registers across the start or the end of `wgmma`.
INLINE void pin(float* sums) {
    UNROLLED for (int i = 0; i < SUMS; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}

INLINE uint4 pinned(uint4 a) {
    uint x = a.x, y = a.y, z = a.z, w = a.w;
    asm volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
    return (uint4)(x, y, z, w);
}

KERNEL(tensor_product) {
    local Ring ring __attribute__((aligned(128)));
    const Arguments my = ARGUMENTS;
    const Tile tile = tile_of_group(&my);
    const int thread = get_local_id(0), row = thread / 32 * 16 + thread % 32 / 4;
    const uint steps = CEIL_DIV(tile.end - tile.start, STEP);
    global const uint* b = my.b + start_of_b(&my, &tile) + tile.start / STEP * my.b_strides[0] + tile.column * STEP * PLANES;
    const Place rows[2] = {row_of_a(&my, &tile, row), row_of_a(&my, &tile, row + 8)};
    float4 ahead[AHEAD][2][2];
    UNROLLED for (int early = 0; early < AHEAD; early++) read_step(ahead[early], &my, &tile, rows, early);
    if (thread == 0) open_ring(&ring, &my, b, steps);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Tensor cores round their sums towards zero. For float32's accuracy each step starts afresh, and is added here.
    float sums[SUMS] = {0}, partial[SUMS] = {0};
    _Pragma("unroll 1") for (uint first = 0; first < steps; first += AHEAD) {
        UNROLLED for (int early = 0; early < AHEAD; early++) {
            const uint step = first + early, panel = ADDRESS(ring.panels[step % STAGES]);
            if (step >= steps) break;
            uint4 a[2][4];
            UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
                const float4 upper = ahead[early][0][quarter / 2], lower = ahead[early][1][quarter / 2];
                const float4 x = quarter % 2 ? (float4)(upper.z, lower.z, upper.w, lower.w)
                                             : (float4)(upper.x, lower.x, upper.y, lower.y);
                a[0][quarter] = pinned(highs(x));
                if (PLANES == 2) a[1][quarter] = pinned(pairs(x, true));
            }
            read_step(ahead[early], &my, &tile, rows, step + AHEAD);

            await(&ring.filled[step % STAGES], step);
            pin(partial);
            asm volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
#if PLANES == 2
            MULTIPLY_BF16(partial, a[1][0], describe(panel, 1, 0), 0);
            UNROLLED for (int quarter = 1; quarter < 4; quarter++)
                MULTIPLY_BF16(partial, a[1][quarter], describe(panel, 1, quarter), 1);
#endif
            UNROLLED for (int quarter = 0; quarter < 4; quarter++)
                MULTIPLY_TF32(partial, a[0][quarter], describe(panel, 0, quarter), 1);
            asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");

            if (thread == 0 && step > 0 && step - 1 + STAGES < steps) {
                await(&ring.free[(step - 1) % STAGES], step - 1);
                fill(&ring, &my, b, step - 1 + STAGES);
            }
            asm volatile("bar.warp.sync -1;");
            asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" ::: "memory");
            pin(partial);
            if (thread % 32 == 0)
                asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(ADDRESS(&ring.free[step % STAGES])) : "memory");
            if (PLANES == 2) UNROLLED for (int i = 0; i < SUMS; i++) sums[i] += partial[i];
        }
    }

    UNROLLED for (int lower = 0; lower < 2; lower++)
        if (tile.row + row + 8 * lower < my.rows)
            UNROLLED for (int column = 0; column < TILE_COLUMNS; column += 16) {
#define OWN(i) (PLANES == 2 ? sums[column / 2 + 2 * lower + i] : partial[column / 2 + 2 * lower + i])
                store_four(&my, &tile, row + 8 * lower, column + thread % 4 * 4, (float4)(OWN(0), OWN(1), OWN(4), OWN(5)));
            }
}
