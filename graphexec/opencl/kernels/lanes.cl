// Combines one number from each of LANES threads that lie SPACING apart.

enum { SUM, PRODUCT, MAXIMUM, MINIMUM };

INLINE Number combine(int how, Number a, Number b) {
    return how == SUM ? a + b : how == PRODUCT ? a * b : how == MAXIMUM ? LARGER(a, b) : SMALLER(a, b);
}

INLINE Number from_thread(local Number* exchange, Number own, int distance) {
#if NVIDIA
    if (distance < 32 && sizeof(Number) == 4) {  // a warp needs no memory for this
        union { Number number; uint bits; } word = {own};
        asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(word.bits) : "r"(distance));
        return word.number;
    }
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    exchange[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    return exchange[get_local_id(0) ^ distance];
}

// Every thread of the group must call it, and each gets its lanes' result.
INLINE Number across_lanes(local Number* exchange, int how, Number own) {
    UNROLLED for (int distance = SPACING; distance < SPACING * LANES; distance *= 2)
        own = combine(how, own, from_thread(exchange, own, distance));
    return own;
}
