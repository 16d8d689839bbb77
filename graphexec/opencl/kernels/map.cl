// A chain by itself: each thread stores one piece of a row.

KERNEL(map) {
    const Arguments my = ARGUMENTS;
    Index row = get_global_id(0);
    if (row >= my.rows * my.pieces) return;
#if ONE_ROW
    finish(&my, 0, row * WIDTH);
#else
    const Index piece = peel(&row, my.pieces);
    finish(&my, row, piece * WIDTH);
#endif
}
