// Cumulative sums and products along the middle axis of (outer, length, inner): each thread walks one line.

KERNEL(cumsum) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.outer * my.inner) return;
    Index outer = get_global_id(0);
    const Index inner = peel(&outer, my.inner);
    Number recent = MULTIPLIES, earlier = 0;
    for (Index along = 0; along < my.length; along++) {
        const Index at = (outer * my.length + along) * my.inner + inner;
        recent = MULTIPLIES ? recent * my.x[at] : recent + my.x[at];
        const Number total = my.out[at] = MULTIPLIES ? recent : earlier + recent;
        if (!MULTIPLIES && (along + 1) % LONGEST_SUM == 0) {
            recent = total - total == 0 ? recent - (total - earlier) : 0;  // what rounding lost, if the total is finite
            earlier = total;
        }
    }
}
