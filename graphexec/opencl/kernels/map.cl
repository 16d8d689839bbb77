// Chains by themselves: each thread stores one piece of a row. Those that are independent are parts of one kernel.

#define RUN_PART(n)                                                        \
    if (group < my.groups_##n) {                                           \
        Index row = group * THREADS + get_local_id(0);                     \
        if (row >= my.rows_##n * my.pieces_##n) return;                    \
        const Index piece = ONE_ROW_##n ? row : peel(&row, my.pieces_##n); \
        finish_##n(&my, ONE_ROW_##n ? 0 : row, piece * WIDTH_##n);         \
        return;                                                            \
    }                                                                      \
    group -= my.groups_##n;

KERNEL(map) {
    const Arguments my = ARGUMENTS;
    Index group = get_group_id(0);
    EACH_PART(RUN_PART)
}
