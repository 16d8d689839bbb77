// Picks slices by index. The first bad index of a run is left in `fault`, after its step's number plus one.

KERNEL(take) {
    const Arguments my = ARGUMENTS;
    const Index at = get_global_id(0);
    if (at >= my.outer * my.count * my.pieces) return;
    Index outer = at;
    const Index piece = peel(&outer, my.pieces);
    const long index = my.indices[peel(&outer, my.count)];
    Piece picked = 0;
    if (-my.length <= index && index < my.length) {
        const Index position = index < 0 ? index + my.length : index;
        picked = ((global const Piece*)my.x)[(outer * my.length + position) * my.pieces + piece];
    } else if (atomic_cmpxchg((volatile global int*)my.fault, 0, my.step + 1) == 0) {
        my.fault[1] = index;
        my.fault[2] = my.length;
    }
    ((global Piece*)my.out)[at] = picked;
}
