// Adds up the partial sums of a split-K product.

KERNEL(split_k_reduce) {
    const Arguments my = ARGUMENTS;
    const Index count = my.rows * my.pieces;
    Index row = get_global_id(0);
    if (row >= count) return;
    Piece sum = 0;
    _Pragma("unroll 16") for (Index split = 0; split < my.splits; split++)
        sum += ((global const Piece*)my.x)[split * count + row];
    const Index piece = peel(&row, my.pieces);
    finish(&my, row, piece * WIDTH, sum);
}
