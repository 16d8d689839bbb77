// Reduces each piece of the middle axis of (outer, length, inner). Neighbouring threads read neighbouring elements.
#include "lanes.cl"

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
    _Pragma("unroll 4") for (Index at = start + lane; at < end; at += LANES)
        total = combine(COMBINATION, total, my.x[(outer * my.length + at) * my.inner + inner]);
    total = across_lanes(exchange, COMBINATION, total);
    if (exists && lane == 0) my.out[result] = DIVIDES ? total / my.divisor : total;
}
