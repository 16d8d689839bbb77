// 0, 1, 2... or a short list of sizes.

KERNEL(count) {
    const Arguments my = ARGUMENTS;
    const Index at = get_global_id(0);
    if (at < my.count) my.out[at] = LISTED ? my.elements[at] : at;
}
