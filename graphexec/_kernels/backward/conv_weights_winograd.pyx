"""Evaluates the tiles of an image at the points of Toom and Cook's algorithm, down and then across."""
from ..gemm.window cimport Span, Window, inside
from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES, load_upto, madd, prefetch, splat, store_upto, vf, zeros

cdef enum:
    MOST_POINTS = 10
    AHEAD = 256  # floats; the hardware does not fetch ahead of so many streams of stores


cdef struct Evaluation:
    const float* matrix  # (taps, points)
    Int points  # 1, 6, 8 or 10


cdef struct TileValues:
    Window window  # of a tile, over contiguous images
    Int images
    const float* x
    Evaluation down
    Evaluation across
    Int segments
    float* out  # (segments, points down, points across, tiles, channels)
    Int tasks  # derived


cdef inline void evaluate_at(
    int points, const float* matrix, Span taps, const float* source, Int step, float* out, Int out_step, Int count
) noexcept nogil:
    cdef vf values[MOST_POINTS]
    cdef vf x
    cdef Int at, tap
    cdef Unrolled point
    for at from 0 <= at < count by LANES:
        for point in range(points):
            values[point] = zeros()
            prefetch(out + point * out_step + at + AHEAD)
        for tap in range(taps.first, taps.end):
            x = load_upto(source + (taps.origin + tap) * step + at, count - at)
            for point in range(points):
                values[point] = madd(splat(matrix[tap * points + point]), x, values[point])
        for point in range(points):
            store_upto(out + point * out_step + at, values[point], count - at)


cdef inline void evaluate(
    Evaluation e, Span taps, const float* source, Int step, float* out, Int out_step, Int count
) noexcept nogil:
    if e.points == 6:
        evaluate_at(6, e.matrix, taps, source, step, out, out_step, count)
    elif e.points == 8:
        evaluate_at(8, e.matrix, taps, source, step, out, out_step, count)
    elif e.points == 10:
        evaluate_at(10, e.matrix, taps, source, step, out, out_step, count)
    else:
        evaluate_at(1, e.matrix, taps, source, step, out, out_step, count)


cdef inline Int line_floats(const Window* w) noexcept nogil:
    return round_up(w.x.length * w.channels, LANES) | LANES


cdef void tile_values_part(const TileValues* t, Int index, Worker* worker) noexcept nogil:
    cdef const Window* w = &t.window
    cdef Int line, point, tile, lines = t.images * w.y.positions, channels = w.channels
    cdef Int length = lines // t.segments, plane = length * w.x.positions * channels
    cdef float* halfway = <float*>worker.scratch
    cdef float* out
    for line in range(share(lines, index, t.tasks), share(lines, index + 1, t.tasks)):
        evaluate(
            t.down, inside(&w.y, line % w.y.positions), t.x + line // w.y.positions * w.image_step, w.y.step, halfway,
            line_floats(w), w.x.length * channels,
        )
        for point in range(t.down.points):
            out = t.out + (line // length * t.down.points + point) * t.across.points * plane
            out += line % length * w.x.positions * channels
            for tile in range(w.x.positions):
                evaluate(
                    t.across, inside(&w.x, tile), halfway + point * line_floats(w), channels, out + tile * channels,
                    plane, channels,
                )


cdef void prepare_tile_values(TileValues* t, Launch* launch) noexcept nogil:
    cdef const Window* w = &t.window
    cdef Int cycles = 6 * t.down.points * t.across.points * w.x.positions * ceil_div(w.channels, LANES)
    launch.task, launch.scratch = <Task>tile_values_part, 4 * t.down.points * line_floats(w)
    launch.tasks = t.tasks = task_count(launch, t.images * w.y.positions, cycles)


KERNELS = {"TileValues": <size_t>prepare_tile_values}
