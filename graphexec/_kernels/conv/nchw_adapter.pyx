"""Windows that keep each vector of channels to itself, on 2-D images that are not NHWC.

They run a slab at a time, which is some lines of a few such vectors. A vector of a blocked image is an NHWC slab
as it lies. Planes are transposed into one, and back, within the worker's own cache. The nested kernel counts rows and
channels as in the whole batch, so it is given the address at which 0 would be.
"""
from ..backward.conv_weights cimport GradientPart, WeightGradient, add_pixels, part_of, prepare_weight_gradient
from ..elementwise.chain cimport PostOps
from ..elementwise.copy cimport Matrix, copy_matrix
from ..gemm.window cimport Axis, Window
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES
from .blocked_layout cimport Blocks, vector_at, zero_padding
from .depthwise_pool cimport DepthwisePool, depthwise_lines
from .direct cimport Direct, convolve_rows, prepare_direct

cdef enum:
    SLAB_VECTORS = 4096  # of the source; a slab and its result then take half of L2


cdef struct NchwAdapter:
    # One of these three. In the last two, a bundle of groups has one vector of channels, and one of filters.
    # In a direct convolution, a group may instead have `vectors` of each.
    DepthwisePool depthwise
    Direct direct
    WeightGradient gradient  # with no more segments than lines
    Blocks source
    Blocks result  # or its gradient
    Int images
    Int channels
    Int vectors  # of channels in a slab, at most; a bundle's, if either side is blocked
    # Derived:
    Int strips  # of channels
    Int cuts  # of an image's lines
    Int units  # slabs, or parts of the gradient
    Int tasks
    Int result_at  # bytes into scratch
    Int nested_at


cdef struct Slab:
    Int channel
    Int channels
    Int row  # of the result
    Int rows
    const float* pixels  # as the nested kernel takes them
    float* results
    Matrix place  # where the results lie
    Matrix near  # the same, or an NHWC stand-in


cdef inline Window* window_of(NchwAdapter* s) noexcept nogil:
    return &s.gradient.window if s.gradient.segments else &s.direct.window if s.direct.matrices else &s.depthwise.window


cdef inline Int lines_under(const Axis* y, Int positions) noexcept nogil:
    return (positions - 1) * y.stride + (y.taps - 1) * y.dilation + 1


cdef inline Matrix matrix_at(const Blocks* b, Int image, Int pixel, Int channel) noexcept nogil:
    return Matrix(<char*>vector_at(b, image, pixel, channel), 4 * b.pixel_step, 4 * b.channel_step)


cdef inline Matrix as_nhwc(const NchwAdapter* s, Matrix pixels, char* room) noexcept nogil:
    return pixels if pixels.column_stride == 4 else Matrix(room, 4 * LANES * s.vectors, 4)


cdef inline void move_slab(const Matrix* target, const Matrix* source, Int rows, Int channels) noexcept nogil:
    if target.data != source.data:
        copy_matrix(target, source, rows, channels, 4)


cdef Slab fetch_slab(NchwAdapter* s, Int cut, Int strip, char* scratch) noexcept nogil:
    """`cut` is counted over the whole batch. This also sets the window's steps."""
    cdef Window* w = window_of(s)
    cdef Int blocks = ceil_div(s.channels, LANES), channel = share(blocks, strip, s.strips) * LANES
    cdef Int image = cut // s.cuts, first = share(w.y.positions, cut % s.cuts, s.cuts)
    cdef Int lines = share(w.y.positions, cut % s.cuts + 1, s.cuts) - first
    cdef Int origin = first * w.y.stride - w.y.before, top = max(origin, 0)
    cdef Int bottom = max(min(origin + lines_under(&w.y, lines), w.y.length), top)
    cdef Matrix source = matrix_at(&s.source, image, top * w.x.length, channel)
    cdef Matrix pixels = as_nhwc(s, source, scratch)
    cdef Slab slab
    slab.channel, slab.channels = channel, min(share(blocks, strip + 1, s.strips) * LANES, s.channels) - channel
    slab.row, slab.rows = (image * w.y.positions + first) * w.x.positions, lines * w.x.positions
    move_slab(&pixels, &source, (bottom - top) * w.x.length, slab.channels)
    w.x.step, w.y.step, w.image_step = pixels.row_stride // 4, pixels.row_stride // 4 * w.x.length, 0
    slab.pixels = <float*>pixels.data - top * w.y.step - channel
    slab.place = matrix_at(&s.result, image, first * w.x.positions, channel)
    slab.near = as_nhwc(s, slab.place, scratch + s.result_at)
    slab.results = <float*>(slab.near.data - slab.row * slab.near.row_stride) - channel
    return slab


cdef void compute_slab(NchwAdapter* s, Int unit, char* scratch) noexcept nogil:
    cdef Slab at = fetch_slab(s, unit // s.strips, unit % s.strips, scratch)
    cdef Int span, end = at.row + at.rows, width = s.depthwise.window.x.positions
    cdef Int pixels = window_of(s).y.positions * window_of(s).x.positions
    cdef PostOps* post = &s.direct.post if s.direct.matrices else &s.depthwise.post
    post.out, post.out_stride = at.results, at.near.row_stride // 4
    s.direct.images, s.depthwise.images = at.pixels, <const char*>at.pixels
    if s.direct.matrices:
        span = s.direct.groups.bundled * s.direct.groups.channels
        convolve_rows(&s.direct, at.row, end, at.channel // span, ceil_div(at.channels, span), scratch + s.nested_at)
    else:
        depthwise_lines(&s.depthwise, at.row // width, end // width, at.channel, at.channels)
    move_slab(&at.place, &at.near, at.rows, at.channels)
    if at.channel + at.channels == s.channels:
        zero_padding(&s.result, at.row // pixels, at.row % pixels, at.rows, s.channels)


cdef void sum_slabs(NchwAdapter* s, Int unit, char* scratch) noexcept nogil:
    cdef WeightGradient* g = &s.gradient
    cdef GradientPart part = part_of(g, unit)
    cdef Int cut, first = share(s.images * s.cuts, part.segment, g.segments)
    cdef Int end = share(s.images * s.cuts, part.segment + 1, g.segments)
    cdef Slab at
    for cut in range(first, end):
        at = fetch_slab(s, cut, unit // g.row_parts % s.strips, scratch)
        move_slab(&at.near, &at.place, at.rows, at.channels)
        g.x, g.gradient, g.gradient_stride = at.pixels, at.results, at.near.row_stride // 4
        add_pixels(g, &part, at.row, at.rows, cut == first, cut == end - 1, <float*>(scratch + s.nested_at))


cdef void run_slabs(const NchwAdapter* arguments, Int index, Worker* worker) noexcept nogil:
    cdef NchwAdapter s = arguments[0]
    cdef Int unit
    for unit in range(share(s.units, index, s.tasks), share(s.units, index + 1, s.tasks)):
        if s.gradient.segments:
            sum_slabs(&s, unit, worker.scratch)
        else:
            compute_slab(&s, unit, worker.scratch)


cdef void prepare_nchw_adapter(NchwAdapter* s, Launch* launch) noexcept nogil:
    cdef Window* w = window_of(s)
    cdef Int blocks = ceil_div(s.channels, LANES), vectors = s.images * w.y.positions * w.x.positions * blocks
    cdef Launch nested
    if vectors == 0:
        return
    s.vectors, s.strips = min(s.vectors, blocks), ceil_div(blocks, s.vectors)
    # There are cuts enough for the threads. A gradient's sums may not depend on those, so it has them for its segments.
    cdef Int cached = min(ceil_div(w.y.length * w.x.length * s.vectors, SLAB_VECTORS), w.y.positions // w.y.taps)
    cdef Int shared = ceil_div(s.gradient.segments or ceil_div(launch.threads, s.strips), s.images)
    s.cuts = min(round_up(max(cached, 1), shared), w.y.positions)
    s.units, w.x.step, nested.threads, nested.scratch = s.images * s.cuts * s.strips, LANES, 1, 0
    if s.direct.matrices:
        prepare_direct(&s.direct, &nested)
    elif s.gradient.segments:
        prepare_weight_gradient(&s.gradient, &nested)
        s.strips = s.gradient.column_parts = max(s.gradient.column_parts, s.strips)
        s.units = s.gradient.segments * s.gradient.row_parts * s.strips
    cdef Int lines = ceil_div(w.y.positions, s.cuts)
    cdef Int terms = w.y.taps * w.x.taps * max(s.direct.groups.channels, s.gradient.groups.channels, 1)
    s.result_at = 4 * LANES * s.vectors * min(lines_under(&w.y, lines), w.y.length) * w.x.length
    s.nested_at = s.result_at + 4 * LANES * s.vectors * lines * w.x.positions
    launch.tasks = s.tasks = task_count(launch, s.units, vectors // s.units * (8 + terms // 2))
    launch.task, launch.scratch = <Task>run_slabs, s.nested_at + nested.scratch
    launch.flushes = nested.scratch or s.depthwise.weights != NULL  # wherever something is multiplied


KERNELS = {"NchwAdapter": <size_t>prepare_nchw_adapter}
