// Picks slices of (outer, length, pieces) by index.
#include "indices.cl"

KERNEL(take) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.total) return;
    Index outer = get_global_id(0);
    const Index piece = peel(&outer, my.pieces);
    const Index position = position_of(&my, my.indices[peel(&outer, my.count)], my.length);
    global const Piece* slice = (global const Piece*)my.x + (outer * my.length + position) * my.pieces;
    ((global Piece*)my.out)[get_global_id(0)] = position < 0 ? (Piece)0 : slice[piece];
}
