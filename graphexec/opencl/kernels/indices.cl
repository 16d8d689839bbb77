// An index as a position on an axis, or -1. The first bad one of a run is left in `fault`, after its step plus one.

INLINE Index position_of(const Arguments* my, long index, Index length) {
    if (-length <= index && index < length) return index < 0 ? index + length : index;
    if (atomic_cmpxchg((volatile global int*)my->fault, 0, my->step + 1) == 0) {
        my->fault[1] = index;
        my->fault[2] = length;
    }
    return -1;
}
