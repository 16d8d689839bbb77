// Picks one element for each index. `strides` leaves out the axis along which the indices count.
#include "indices.cl"

KERNEL(take_along) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.total) return;
    const Index at = get_global_id(0), position = position_of(&my, my.indices[at], my.length);
    my.out[at] = position < 0 ? 0 : my.x[offset_of(at, RANK, my.shape, my.strides) + position * my.stride];
}
