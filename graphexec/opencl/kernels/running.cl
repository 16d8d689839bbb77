// Running totals along the middle axis of (outer, length, inner): each thread walks one line.

KERNEL(running) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.outer * my.inner) return;
    Index outer = get_global_id(0);
    const Index inner = peel(&outer, my.inner);
    Number total = MULTIPLIES, lost = 0;
    for (Index along = 0; along < my.length; along++) {
        const Index at = (outer * my.length + along) * my.inner + inner;
        const Number before = total, term = my.x[at] + lost;
        my.out[at] = total = MULTIPLIES ? before * my.x[at] : before + term;
        lost = total - total == 0 ? term - (total - before) : 0;  // Kahan's compensation, while the total is finite
    }
}
