"""A transposed depthwise convolution. Output pixels a stride apart meet the same taps, so a line is done by phases."""
from ..elementwise.copy cimport Matrix, copy_matrix
from ..gemm.window cimport Axis, Window
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES, load_upto, madd, store_upto, vf
from .blocked_layout cimport Blocks, vector_at, zero_padding

cdef enum:
    STAGED_PIXELS = 256  # a plane then takes runs of 1 KB


cdef struct DepthwiseTranspose:
    Window window  # over the result; `x` has a pixel for each position
    Int lines  # of the result
    const float* x
    const float* weights  # (taps, channels)
    const float* bias
    Blocks result
    Int is_staged  # lines go to scratch, and from there to a result that is not NHWC
    # Derived:
    Int tasks
    Int staged_at  # bytes into scratch


cdef struct Term:  # a tap that the pixels of a phase meet
    const float* line
    Int first  # the pixel of the line that the phase's first meets; it may lie outside
    const float* weights


cdef inline Int source_of(const Axis* axis, Int pixel, Int tap) noexcept nogil:
    """The position from which `tap` falls on `pixel`, or -1."""
    cdef Int origin = pixel + axis.before - tap * axis.dilation
    return origin // axis.stride if 0 <= origin < axis.positions * axis.stride and origin % axis.stride == 0 else -1


cdef inline Int list_terms(const DepthwiseTranspose* s, Int line, Int phase, Term* terms) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int image = line // (w.y.length * w.z.length), count = 0, tap_z, tap_y, tap_x, z, y, origin
    for tap_z in range(w.z.taps):
        z = source_of(&w.z, line // w.y.length % w.z.length, tap_z)
        for tap_y in range(w.y.taps if z >= 0 else 0):
            y = source_of(&w.y, line % w.y.length, tap_y)
            for tap_x in range(w.x.taps if y >= 0 else 0):
                origin = phase + w.x.before - tap_x * w.x.dilation
                if origin % w.x.stride == 0:
                    terms[count] = Term(
                        s.x + ((image * w.z.positions + z) * w.y.positions + y) * w.x.positions * w.channels,
                        origin // w.x.stride,
                        s.weights + ((tap_z * w.y.taps + tap_y) * w.x.taps + tap_x) * w.channels,
                    )
                    count += 1
    return count


cdef inline void sum_terms(
    const DepthwiseTranspose* s, const Term* terms, Int count, Int pixel, float* out
) noexcept nogil:
    """Two vectors at a time, to share the finding of each term's pixel."""
    cdef Int channel, i, left, channels = s.window.channels
    cdef const float* x
    cdef const float* weights
    cdef vf low, high
    for channel from 0 <= channel < channels by 2 * LANES:
        left = channels - channel
        low, high = load_upto(s.bias + channel, left), load_upto(s.bias + channel + LANES, max(left - LANES, 0))
        for i in range(count):
            if 0 <= terms[i].first + pixel < s.window.x.positions:
                x, weights = terms[i].line + (terms[i].first + pixel) * channels + channel, terms[i].weights + channel
                low = madd(load_upto(x, left), load_upto(weights, left), low)
                if left > LANES:
                    high = madd(load_upto(x + LANES, left - LANES), load_upto(weights + LANES, left - LANES), high)
        store_upto(out + channel, low, left)
        store_upto(out + channel + LANES, high, max(left - LANES, 0))


cdef void spread_lines(const DepthwiseTranspose* shared, Int first, Int end, Term* terms, float* out) noexcept nogil:
    cdef DepthwiseTranspose s = shared[0]  # a copy, which no store can alias
    cdef const Axis* x = &s.window.x
    cdef Int line, phase, count, pixel, row
    for line in range(first, end):
        for phase in range(min(x.stride, x.length)):
            count = list_terms(&s, line, phase, terms)
            for pixel in range(ceil_div(x.length - phase, x.stride)):
                row = (line - first) * x.length + pixel * x.stride + phase
                sum_terms(&s, terms, count, pixel, out + row * s.window.channels)


cdef void store_staged(const DepthwiseTranspose* s, float* staged, Int image, Int pixel, Int pixels) noexcept nogil:
    cdef const Blocks* b = &s.result
    cdef Int channel, channels = s.window.channels
    cdef Matrix source, target
    for channel from 0 <= channel < channels by LANES:
        source = Matrix(<char*>(staged + channel), 4 * channels, 4)
        target = Matrix(<char*>vector_at(b, image, pixel, channel), 4 * b.pixel_step, 4 * b.channel_step)
        copy_matrix(&target, &source, pixels, min(channels - channel, <Int>LANES), 4)
    zero_padding(b, image, pixel, pixels, channels)


cdef void spread_part(const DepthwiseTranspose* s, Int index, Worker* worker) noexcept nogil:
    cdef Int line = share(s.lines, index, s.tasks), end = share(s.lines, index + 1, s.tasks), count
    cdef Int width = s.window.x.length, height = s.window.y.length * s.window.z.length
    cdef Term* terms = <Term*>worker.scratch
    cdef float* staged = <float*>(worker.scratch + s.staged_at)
    if not s.is_staged:
        spread_lines(s, line, end, terms, s.result.data + line * width * s.window.channels)
        return
    while line < end:
        count = min(end - line, height - line % height, ceil_div(STAGED_PIXELS, width))
        spread_lines(s, line, line + count, terms, staged)
        store_staged(s, staged, line // height, line % height * width, count * width)
        line += count


cdef void prepare_depthwise_transpose(DepthwiseTranspose* s, Launch* launch) noexcept nogil:
    cdef const Window* w = &s.window
    cdef Int taps = w.z.taps * w.y.taps * w.x.taps
    cdef Int cycles = w.x.length * ceil_div(w.channels, LANES) * (3 + taps // (w.z.stride * w.y.stride * w.x.stride))
    launch.task, launch.flushes = <Task>spread_part, True
    launch.tasks = s.tasks = task_count(launch, s.lines if cycles else 0, cycles)
    launch.scratch = s.staged_at = round_up(taps * sizeof(Term), CACHE_LINE)
    if s.is_staged:
        launch.scratch += 4 * (STAGED_PIXELS + w.x.length) * w.channels


KERNELS = {"DepthwiseTranspose": <size_t>prepare_depthwise_transpose}
