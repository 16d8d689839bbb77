// Reduces each piece of the middle axis of (outer, length, inner). Neighbouring threads read neighbouring elements.
#include "lanes.cl"

#define AT_ONCE 8  // loads in flight for each thread

KERNEL(reduce) {
    local Number exchange[THREADS];
    const Arguments my = ARGUMENTS;
    const Index thread = get_global_id(0), lane = thread / SPACING % LANES;
    const Index result = thread / (SPACING * LANES) * SPACING + thread % SPACING;
    const bool exists = result < my.outer * my.pieces * my.inner;
    Index outer = exists ? result : 0;
    const Index inner = peel(&outer, my.inner), start = peel(&outer, my.pieces) * my.piece;
    const Index end = min(start + my.piece, my.length);
    Number total = IDENTITY;
    for (Index first = start + lane; first < end; first += AT_ONCE * LANES) {
        Number x[AT_ONCE];
        UNROLLED for (Index i = 0, at = first; i < AT_ONCE; i++, at += LANES)
            x[i] = at < end ? my.x[(outer * my.length + at) * my.inner + inner] : IDENTITY;
        UNROLLED for (int i = 0; i < AT_ONCE; i++) total = combine(COMBINATION, total, x[i]);
    }
    total = across_lanes(exchange, COMBINATION, total);
    if (!exists || lane) return;
    Index row = result;
    const Index column = peel(&row, my.columns);
    finish(&my, row, column, DIVIDES ? total / my.divisor : total);
}
