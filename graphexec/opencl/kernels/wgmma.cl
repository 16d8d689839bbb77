// The steps of tensor_product.cl on Hopper, where four warps multiply together, and B stays in local memory.
//
// The copy engine fills the ring's panels, whose barriers say when each is filled and free.

typedef struct {
    uint4 panels[STAGES][K_SLICES][RING_PLANES][PLANE_BYTES / 16];
    ulong filled[STAGES], free[STAGES];
} __attribute__((aligned(128))) Ring;

INLINE void await(local ulong* signal, uint round) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(ADDRESS(signal)), "r"(round % 2) : "memory");
    while (!done);
}

INLINE void fill(local Ring* ring, Turn turn) {
    const uint filled = ADDRESS(&ring->filled[turn.number % STAGES]);
    const Slices b = slices_of(turn);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(filled), "n"(K_SLICES * RING_PLANES * PLANE_BYTES) : "memory");
    UNROLLED for (int slice = 0; slice < K_SLICES; slice++)
        UNROLLED for (int plane = 0; plane < RING_PLANES; plane++)
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         :: "r"(ADDRESS(ring->panels[turn.number % STAGES][slice][plane])),
                         "l"(plane_at(b, slice, plane)), "n"(PLANE_BYTES), "r"(filled) : "memory");
}

INLINE void open_ring(local Ring* ring, Turn first) {
    if (MEMBER == 0) {
        UNROLLED for (int stage = 0; stage < STAGES; stage++) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(ADDRESS(&ring->filled[stage])) : "memory");
            asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                         :: "r"(ADDRESS(&ring->free[stage])), "n"(MEMBERS / 32) : "memory");
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        UNROLLED for (int stage = 0; stage < STAGES; stage++)
            if (stage < first.count) fill(ring, later(first, stage));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Sixteen rows of a panel: the bytes to the next block, those to the next chunk, and the address, all over 16.
INLINE ulong describe(uint panel, int plane, int sixteen) {
    const uint offset = (sixteen / 2 * RING_PLANES + plane) * PLANE_BYTES + sixteen % 2 * BLOCK_WORDS * 2;
    return (ulong)(BLOCK_WORDS * 4 / 16) << 32 | ((128 / 16 << 16) + panel % 0x40000 / 16 + offset / 16);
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

INLINE void start_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, Turn turn) {
    UNROLLED for (int plane = 0; plane < A_PLANES; plane++)
        UNROLLED for (int i = 0; i < SIXTEENS; i++) a[plane][i] = pinned(a[plane][i]);
    const uint panel = ADDRESS(ring->panels[turn.number % STAGES]);
    await(&ring->filled[turn.number % STAGES], turn.number / STAGES);
    pin(sums);
    asm volatile(HIDDEN "wgmma.fence.sync.aligned;" ::: "memory");
    EACH_PAIR_OF_PLANES(left, right, A_PLANES, RING_PLANES)
        UNROLLED for (int i = 0; i < SIXTEENS; i++) {
            if (left > 0 && left == A_PLANES - 1 && i == 0) WGMMA(sums, a[left][i], describe(panel, right, i), 0);
            else WGMMA(sums, a[left][i], describe(panel, right, i), 1);
        }
    asm volatile(HIDDEN "wgmma.commit_group.sync.aligned;" ::: "memory");
}

INLINE void end_step(float* sums, uint4 a[][SIXTEENS], local Ring* ring, Turn turn) {
    if (MEMBER == 0 && turn.number > 0 && turn.number - 1 + STAGES < turn.count) {
        await(&ring->free[(turn.number - 1) % STAGES], (turn.number - 1) / STAGES);
        fill(ring, later(turn, STAGES - 1));
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    asm volatile(HIDDEN "wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    if (get_local_id(0) % 32 == 0)
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];"
                     :: "r"(ADDRESS(&ring->free[turn.number % STAGES])) : "memory");
}
