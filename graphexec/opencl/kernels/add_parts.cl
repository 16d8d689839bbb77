// Adds up the parts of a product whose depth was split.

KERNEL(add_parts) {
    const Arguments my = ARGUMENTS;
    const Index count = my.rows * my.pieces;
    Index row = get_global_id(0);
    if (row >= count) return;
    Piece sum = 0;
    _Pragma("unroll 16") for (Index part = 0; part < my.parts; part++)
        sum += ((global const Piece*)my.x)[part * count + row];
    const Index piece = peel(&row, my.pieces);
    finish(&my, row, piece * WIDTH, sum);
}
