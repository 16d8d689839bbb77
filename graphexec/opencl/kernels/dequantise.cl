// Blockwise weights as a matrix of floats, column by column.
#include "blockwise.cl"

KERNEL(dequantise) {
    const Arguments my = ARGUMENTS;
    Index column = get_global_id(0);
    if (column >= my.depth * my.columns) return;
    const Index k = peel(&column, my.depth);
    my.out[get_global_id(0)] = weight_at(&my, k, column);
}
