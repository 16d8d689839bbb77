// On Hopper, the CLUSTER groups that split a tile's depth run together, and write to each other's local memory.

#define RANK ((int)((uint)get_group_id(0) % CLUSTER))

// Each group makes ready for the bytes that it will be sent.
INLINE void open_cluster(local ulong* arrived, uint nbytes) {
    if (get_local_id(0) == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(ADDRESS(arrived)) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(ADDRESS(arrived)), "r"(nbytes) : "memory");
        asm volatile(HIDDEN "fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    asm volatile("bar.warp.sync -1;\n" HIDDEN "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
                 ::: "memory");
}

INLINE void send(float4 x, int rank, local float4* target, local ulong* arrived) {
    asm volatile(HIDDEN "{ .reg .u32 at, signal; mapa.shared::cluster.u32 at, %0, %2; "
                 "mapa.shared::cluster.u32 signal, %1, %2; "
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [at], {%3, %4, %5, %6}, [signal]; }"
                 :: "r"(ADDRESS(target)), "r"(ADDRESS(arrived)), "r"(rank), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w)
                 : "memory");
}
