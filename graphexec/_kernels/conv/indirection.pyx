"""Finds a convolution's patches without copying them: each is a few runs of floats, which are read where they lie.

A run is the channels under one tap. Where those are few it is a whole line of taps, and is copied if it is partly
padding.
"""
from libc.stdint cimport int32_t, uint64_t

from ..gemm.window cimport Span, inside
from ..runtime.kernel cimport CACHE_LINE, round_up
from ..simd.simd cimport LANES, as_bits, copy_floats, fill_floats, load, zeros


cdef Runs runs_in(const Window* w, const Groups* groups, Int pixels, char* scratch) noexcept nogil:
    """Room for so many pixels, in `runs_bytes` of scratch. Without scratch, it gives only the sizes."""
    cdef bint joins_taps = groups.count == 1 and w.x.dilation == 1 and w.x.step == w.channels <= LANES
    cdef Int across = w.x.taps if joins_taps else 1
    cdef Runs runs = Runs(
        NULL, run_stride(pixels), w.z.taps * w.y.taps * w.x.taps // across, groups.channels * across, NULL, NULL
    )
    if scratch:
        runs.starts = <const float**>scratch
        runs.padding = <float*>(runs.starts + runs.count * runs.stride)
        runs.edges = runs.padding + groups.count * runs.length
        fill_floats(runs.padding, zeros(), groups.count * runs.length)
    return runs


cdef Int runs_bytes(const Window* w, const Groups* groups, Int pixels) noexcept nogil:
    cdef Runs runs = runs_in(w, groups, pixels, NULL)
    cdef Int edges = pixels * runs.count if runs.length > groups.channels else 0
    return round_up(runs.count * runs.stride * sizeof(float*) + 4 * (groups.count + edges) * runs.length, CACHE_LINE)


cdef inline void list_run(
    const Runs* runs, const Window* w, const float** starts, const float* line, Int x, uint64_t length, Int count
) noexcept nogil:
    """For neighbouring windows, from pixel `x` of a line of `length`. Whole cache lines, so that it vectorises."""
    cdef const float* start = line + x * w.x.step
    cdef Int i
    for i in range((count + AT_ONCE - 1) & -AT_ONCE):
        starts[i] = start if <uint64_t>x < length else runs.padding
        start, x = start + w.x.stride * w.x.step, x + w.x.stride


cdef inline void copy_edges(
    Runs* runs, const Window* w, const float** starts, const float* line, Int column, Int count, int direction
) noexcept nogil:
    """Up to `count` lines of taps, that hang over the start of the line, or going back, only over its end."""
    cdef Span x
    cdef Int _, step = w.x.step
    for _ in range(count):
        x = inside(&w.x, column)
        if (x.origin >= 0 if direction > 0 else x.origin < 0 or x.end == w.x.taps):
            return
        fill_floats(runs.edges, zeros(), runs.length)
        copy_floats(runs.edges + x.first * step, line + (x.origin + x.first) * step, (x.end - x.first) * step)
        starts[0], runs.edges = runs.edges, runs.edges + runs.length
        starts, column = starts + direction, column + direction


cdef void list_runs(const Runs* room, const Window* window, const float* images, Int first, Int count) noexcept nogil:
    """The patches of `count` output pixels."""
    cdef Runs runs = room[0]  # copies, which no store can alias
    cdef Window w = window[0]
    cdef Int across = runs.count // (w.z.taps * w.y.taps), done = 0, pixels, tap_z, tap_y, run, length, origin
    cdef Int column = first % w.x.positions, line = first // w.x.positions
    cdef const float** starts
    cdef const float* image
    cdef const float* source
    cdef Span z, y
    while done < count:
        pixels, starts = min(count - done, w.x.positions - column), runs.starts + done
        y, z = inside(&w.y, line % w.y.positions), inside(&w.z, line // w.y.positions % w.z.positions)
        image = images + line // (w.y.positions * w.z.positions) * w.image_step
        origin = column * w.x.stride - w.x.before
        for tap_z in range(w.z.taps):
            for tap_y in range(w.y.taps):
                source = image + (z.origin + tap_z * w.z.dilation) * w.z.step
                source += (y.origin + tap_y * w.y.dilation) * w.y.step
                length = w.x.length if z.first <= tap_z < z.end and y.first <= tap_y < y.end else 0
                for run in range(across):
                    list_run(&runs, &w, starts + run * runs.stride, source, origin + run * w.x.dilation, length, pixels)
                if across < w.x.taps and length:
                    copy_edges(&runs, &w, starts, source, column, pixels, 1)
                    copy_edges(&runs, &w, starts + pixels - 1, source, column + pixels - 1, pixels, -1)
                starts += across * runs.stride
        done, column, line = done + pixels, 0, line + 1


cdef vi lane_numbers(Int run, Int step, Int count) noexcept nogil:
    """The first `count` multiples of `step`, each in a `run` of lanes, and then the same again."""
    cdef int32_t numbers[LANES]
    cdef int lane
    for lane in range(LANES):
        numbers[lane] = lane // run % count * step
    return as_bits(load(<float*>numbers))
