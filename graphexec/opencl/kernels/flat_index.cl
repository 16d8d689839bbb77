// Turns each row of indices into one position in the flattened tensor.
#include "indices.cl"

KERNEL(flat_index) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.total) return;
    long flat = 0;
    UNROLLED for (int axis = 0; axis < RANK; axis++)
        flat = flat * my.shape[axis] + position_of(&my, my.indices[get_global_id(0) * RANK + axis], my.shape[axis]);
    my.out[get_global_id(0)] = flat;
}
