// Running totals along the middle axis of (outer, length, inner): each thread walks one line.

KERNEL(running) {
    const Arguments my = ARGUMENTS;
    if (get_global_id(0) >= my.outer * my.inner) return;
    Index outer = get_global_id(0);
    const Index inner = peel(&outer, my.inner);
    Number total = MULTIPLIES;
    for (Index along = 0; along < my.length; along++) {
        const Index at = (outer * my.length + along) * my.inner + inner;
        my.out[at] = total = MULTIPLIES ? total * my.x[at] : total + my.x[at];
    }
}
