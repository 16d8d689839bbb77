"""Windows that keep each vector of channels to itself, on 2-D images that are not channels-last.

They run a slab at a time, which is some lines of one such vector. In a blocked image, a slab is a channels-last image
as it lies. Planes are transposed into one, and back, within the worker's own cache.
"""
from .blocks cimport Blocks, block_at
from .chain cimport PostOps
from .copy cimport Matrix, copy_matrix
from .direct cimport Direct, convolve_rows, prepare_direct
from .kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from .simd cimport LANES
from .sliding cimport Sliding, slide_lines
from .window cimport Axis, Window

cdef enum:
    SLAB_PIXELS = 2048  # of the source; a slab and its result then take a quarter of L2


cdef struct Slabs:
    Sliding sliding  # its images, their steps and its `out` are set for each slab
    Direct direct  # in place of `sliding`; each bundle of groups has one vector of channels, and one of filters
    Blocks source
    Blocks target
    Int images
    Int channels
    # Derived:
    Int cuts  # of an image's lines
    Int tasks
    Int result_at  # bytes into scratch
    Int direct_at


cdef inline Window* window_of(Slabs* s) noexcept nogil:
    return &s.direct.window if s.direct.matrices else &s.sliding.window


cdef inline Int lines_under(const Axis* y, Int positions) noexcept nogil:
    return (positions - 1) * y.stride + (y.taps - 1) * y.dilation + 1


cdef inline Matrix slab_at(const Blocks* b, Int image, Int pixel, Int channel) noexcept nogil:
    return Matrix(<char*>block_at(b, image, pixel, channel), 4 * b.pixel_step, 4 * b.channel_step)


cdef inline Matrix channels_last(Matrix slab, char* room) noexcept nogil:
    return slab if slab.column_stride == 4 else Matrix(room, 4 * LANES, 4)


cdef void run_slab(Slabs* s, Int image, Int channel, Int first, Int end, char* scratch) noexcept nogil:
    """The nested kernel counts rows and channels as in the whole result, so it is told where 0 would be."""
    cdef Window* w = window_of(s)
    cdef PostOps* post = &s.direct.post if s.direct.matrices else &s.sliding.post
    cdef Int origin = first * w.y.stride - w.y.before, top = max(origin, 0)
    cdef Int lines = max(min(origin + lines_under(&w.y, end - first), w.y.length) - top, 0)
    cdef Int channels = min(s.channels - channel, <Int>LANES), line = image * w.y.positions + first
    cdef Int row = line * w.x.positions, rows = (end - first) * w.x.positions
    cdef Matrix source = slab_at(&s.source, image, top * w.x.length, channel)
    cdef Matrix target = slab_at(&s.target, image, first * w.x.positions, channel)
    cdef Matrix pixels = channels_last(source, scratch), result = channels_last(target, scratch + s.result_at)
    if pixels.data == scratch:
        copy_matrix(&pixels, &source, lines * w.x.length, channels, 4)
    w.x.step, w.y.step, w.image_step = pixels.row_stride // 4, pixels.row_stride // 4 * w.x.length, 0
    s.direct.images = <float*>pixels.data - top * w.y.step - channel
    s.sliding.images = <const char*>s.direct.images
    post.out, post.out_stride = <float*>(result.data - row * result.row_stride) - channel, result.row_stride // 4
    if s.direct.matrices:
        convolve_rows(&s.direct, row, row + rows, channel // LANES, 1, scratch + s.direct_at)
    else:
        slide_lines(&s.sliding, line, line + end - first, channel, channels)
    if result.data != target.data:
        copy_matrix(&target, &result, rows, channels, 4)


cdef void run_slabs(const Slabs* arguments, Int index, Worker* worker) noexcept nogil:
    cdef Slabs s = arguments[0]
    cdef Int blocks = ceil_div(s.channels, LANES), slabs = s.images * blocks * s.cuts
    cdef Int slab, first, end, lines = window_of(&s).y.positions
    for slab in range(share(slabs, index, s.tasks), share(slabs, index + 1, s.tasks)):
        first, end = share(lines, slab % s.cuts, s.cuts), share(lines, slab % s.cuts + 1, s.cuts)
        run_slab(&s, slab // s.cuts // blocks, slab // s.cuts % blocks * LANES, first, end, worker.scratch)


cdef void prepare_slabs(Slabs* s, Launch* launch) noexcept nogil:
    cdef Window* w = window_of(s)
    cdef Int blocks = s.images * ceil_div(s.channels, LANES), pixels = w.y.positions * w.x.positions
    cdef Launch nested
    if blocks == 0 or pixels == 0:
        return
    s.cuts = min(max(ceil_div(w.y.length * w.x.length, SLAB_PIXELS), ceil_div(launch.threads, blocks)), w.y.positions)
    cdef Int lines = ceil_div(w.y.positions, s.cuts), terms = w.y.taps * w.x.taps * max(s.direct.groups.channels, 1)
    s.result_at = 4 * LANES * min(lines_under(&w.y, lines), w.y.length) * w.x.length
    s.direct_at = s.result_at + 4 * LANES * lines * w.x.positions
    w.x.step, nested.threads, nested.scratch = LANES, 1, 0
    if s.direct.matrices:
        prepare_direct(&s.direct, &nested)
    launch.tasks = s.tasks = task_count(launch, blocks * s.cuts, pixels // s.cuts * (8 + terms // 2))
    launch.task, launch.scratch = <Task>run_slabs, s.direct_at + nested.scratch
    launch.flushes = s.direct.matrices or s.sliding.weights != NULL


KERNELS = {"Slabs": <size_t>prepare_slabs}
