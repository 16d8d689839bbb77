from ..gemm.window cimport Window
from ..runtime.kernel cimport Int, ceil_div, round_up
from ..simd.simd cimport LANES, add32, choose, first_lanes, load_upto, splat, splat_int, vf, vi

cdef extern from "lanes.h" nogil:
    vf permute(vf x, vi indices)  # each lane of the result is the lane of x that its index names
    vf splat_pair(const float*)  # two floats, by turns

cdef enum:
    AT_ONCE = 8  # the starts in a cache line


cdef struct Groups:
    Int count
    Int channels  # of each
    Int filters
    Int bundled  # how many share a vector, if they are that small; otherwise 1


cdef enum Reading:  # how a channel reaches the lanes of its group's filters
    BROADCAST
    IN_PAIRS  # two channels at once, so each filter has two lanes
    LANEWISE  # each group has one channel and one filter
    PERMUTED


cdef struct Runs:  # the patches of some pixels
    const float** starts  # by run, then pixel
    Int stride
    Int count  # in a patch
    Int length
    float* padding  # zeros, at which a run in the padding starts
    float* edges  # room for the runs that are copied


cdef Runs runs_in(const Window* w, const Groups* groups, Int pixels, char* scratch) noexcept nogil
cdef Int runs_bytes(const Window* w, const Groups* groups, Int pixels) noexcept nogil
cdef void list_runs(const Runs* room, const Window* window, const float* images, Int first, Int count) noexcept nogil
cdef vi lane_numbers(Int run, Int step, Int count) noexcept nogil


cdef inline Int run_stride(Int pixels) noexcept nogil:
    """An odd number of cache lines, with one to spare."""
    return round_up(pixels + AT_ONCE, AT_ONCE) | AT_ONCE


cdef inline Int bundle_count(const Groups* groups) noexcept nogil:
    return ceil_div(groups.count, groups.bundled)


cdef inline Int groups_in(const Groups* groups, Int bundle) noexcept nogil:
    return min(groups.bundled, groups.count - bundle * groups.bundled)


cdef inline vi first_channels(const Groups* groups) noexcept nogil:
    """For each lane of a bundle's filters, where its group's channels begin."""
    return lane_numbers(groups.filters, groups.channels, groups.bundled)


cdef inline vi first_of_pairs() noexcept nogil:
    return lane_numbers(1, 2, LANES // 2)


cdef inline vf one_of_pairs(vf low, vf high, vi firsts, int which) noexcept nogil:
    """The first or the second of each pair of lanes, from two vectors."""
    cdef vi lanes = add32(firsts, splat_int(which))
    return choose(first_lanes(LANES // 2), permute(low, lanes), permute(high, lanes))


cdef inline vf read_channel(Reading reading, const float* bundle, Int channel, vi firsts, Int count) noexcept nogil:
    """From the `count` channels of a bundle of groups."""
    if reading == BROADCAST:
        return splat(bundle[channel])
    if reading == IN_PAIRS:
        return splat_pair(bundle + 2 * channel)
    cdef vf x = load_upto(bundle, count)
    return x if reading == LANEWISE else permute(x, add32(firsts, splat_int(channel)))
