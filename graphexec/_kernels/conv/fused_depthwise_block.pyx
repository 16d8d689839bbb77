"""A depthwise convolution or a pooling, nested with the products before and after it, a few lines at a time.

Elementwise maths, such as a cast, can stand for the first product. The tensors between them never exist whole: each
worker keeps a band of their rows in its own L2. The results are those of the kernels alone, to the bit.

Whole planes of a volume would not fit. So a band is made of slabs, each of which has one line of every plane, and rows
and lines are counted here in that order. An image's slab is a line.
"""
from libc.string cimport memmove

from ..elementwise.chain cimport Chain, run_chain
from ..gemm.gemm cimport Gemm, multiply_rows, prepare_gemm
from ..gemm.macrokernel cimport tile_height
from ..gemm.window cimport Axis, Window
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES
from .depthwise_pool cimport DepthwisePool, depthwise_lines
from .direct cimport Direct, convolve_rows, prepare_direct
from .indirection cimport bundle_count

cdef enum:
    ROWS_AT_ONCE = 48  # enough for a product to repay its set-up
    LEAST_SLABS = 7  # of a task; whoever steals one must first fill the band


cdef struct PixelMap:  # elementwise maths, whose result goes where a head would be
    const Chain* chain
    Int pixels
    Int is_one_row  # or else each pixel is a row


cdef struct FusedDepthwiseBlock:
    Gemm before  # either product may be left out
    Direct stem  # in place of `before`
    PixelMap mapped  # likewise
    DepthwisePool middle
    Gemm after
    # Derived:
    Int slabs  # of the output
    Int stride  # of a band's rows
    Int lines_at_once
    Int capacity_before  # rows
    Int capacity_after
    Int tasks


cdef struct Band:  # the rows of a tensor that a worker has
    float* data
    Int stride
    Int first
    Int end


cdef struct Run:  # rows that lie together in a whole tensor, and are counted in its order
    Int first
    Int end


cdef inline Run run_at(Int row, Int end, Int planes, Int height, Int width) noexcept nogil:
    if planes == 1:
        return Run(row, end)
    cdef Int slab = row // (planes * width), plane = row // width % planes, column = row % width
    cdef Int first = ((slab // height * planes + plane) * height + slab % height) * width + column
    return Run(first, first + min(end - row, width - column))


cdef inline Run input_run(const Window* w, Int row, Int end) noexcept nogil:
    return run_at(row, end, w.z.length, w.y.length, w.x.length)


cdef inline Run output_run(const Window* w, Int row, Int end) noexcept nogil:
    return run_at(row, end, w.z.positions, w.y.positions, w.x.positions)


cdef inline Int roomy_rows(Int stride) noexcept nogil:
    """A longer band would move less often, but crowd L2."""
    return l2_bytes // (16 * stride)


cdef inline float* make_room(Band* band, Int first, Int end, Int multiple, Int most_rows) noexcept nogil:
    """Keep what there is from `first` on, and move it back rather than span more than `most_rows` up to `end`.

    Returns where row 0 would be.
    """
    if not band.first <= first <= band.end:
        band.first = band.end = first - first % multiple
    elif end - band.first > most_rows or first == band.end:  # with nothing to keep, the start is in L1
        memmove(band.data, band.data + (first - band.first) * band.stride, 4 * (band.end - first) * band.stride)
        band.first = first
    return band.data - band.first * band.stride


cdef inline Int input_row(const Window* w, Int line, Int tap) noexcept nogil:
    """The first pixel of the input slab that is `tap` below the top of an output line's window."""
    cdef Int slab = line // w.z.positions
    cdef Int inside = min(max(slab % w.y.positions * w.y.stride - w.y.before + tap, 0), w.y.length)
    return (slab // w.y.positions * w.y.length + inside) * w.z.length * w.x.length


cdef inline Int extent(const Axis* axis) noexcept nogil:
    return (axis.taps - 1) * axis.dilation + 1


cdef inline Int rows_before(const FusedDepthwiseBlock* b) noexcept nogil:
    return b.stem.rows or b.before.rows or b.mapped.pixels


cdef inline void map_pixels(const PixelMap* m, float* out, Int first, Int end, Int channels) noexcept nogil:
    if m.is_one_row:
        run_chain(m.chain, out + first * channels, 0, 0, 1, first * channels, (end - first) * channels)
    else:
        run_chain(m.chain, out + first * channels, channels, first, end - first, 0, channels)


cdef void run_before(FusedDepthwiseBlock* b, Band* band, Int line, Int end_line, char* scratch) noexcept nogil:
    """Bring into the band what these lines of the output read."""
    cdef const Window* w = &b.middle.window
    cdef Int height = 1 if w.z.length > 1 else b.stem.split.multiple if b.stem.rows else tile_height(b.before.scaled)
    cdef Int end = min(round_up(input_row(w, end_line - 1, extent(&w.y)), height), rows_before(b))
    cdef float* origin = make_room(band, input_row(w, line, 0), end, height, roomy_rows(band.stride))
    cdef Run run
    b.middle.images = <char*>origin
    while band.end < end:
        run = input_run(w, band.end, end)
        b.before.post.out = b.stem.post.out = origin + (band.end - run.first) * band.stride
        if b.stem.rows:
            convolve_rows(&b.stem, run.first, run.end, 0, bundle_count(&b.stem.groups), scratch)
        elif b.before.rows:
            multiply_rows(&b.before, run.first, run.end, scratch)
        else:
            map_pixels(&b.mapped, b.before.post.out, run.first, run.end, band.stride)
        band.end += run.end - run.first


cdef void run_middle(FusedDepthwiseBlock* b, Int line, Int end_line, float* origin) noexcept nogil:
    """Into a band whose row 0 would be at `origin`, if that is given."""
    cdef const Window* w = &b.middle.window
    cdef Run run
    while line < end_line:
        run = run_at(line, end_line, w.z.positions, w.y.positions, 1)
        if origin:
            b.middle.post.out = origin + (line - run.first) * w.x.positions * b.stride
        depthwise_lines(&b.middle, run.first, run.end, 0, w.channels)
        line += run.end - run.first


cdef void run_after(FusedDepthwiseBlock* b, Int row, Int end, const float* origin, char* scratch) noexcept nogil:
    cdef Run run
    while row < end:
        run = output_run(&b.middle.window, row, end)
        b.after.a.data = origin + (row - run.first) * b.stride
        multiply_rows(&b.after, run.first, run.end, scratch)
        row += run.end - run.first


cdef inline void aim_at_bands(FusedDepthwiseBlock* b) noexcept nogil:
    cdef Window* w = &b.middle.window
    if rows_before(b):
        b.before.post.out_stride = b.stem.post.out_stride = w.x.step = b.stride
        w.z.step = w.x.length * w.x.step
        w.y.step = w.z.length * w.z.step
        w.image_step = w.y.length * w.y.step
    if b.after.matrices:
        b.middle.post.out_stride = b.after.a.row_stride = b.stride


cdef void run_slabs(const FusedDepthwiseBlock* arguments, Int index, Worker* worker) noexcept nogil:
    cdef FusedDepthwiseBlock b = arguments[0]
    cdef Band* before = <Band*>worker.scratch
    cdef Band* after = before + 1
    cdef Int width = b.middle.window.x.positions, planes = b.middle.window.z.positions
    cdef Int height = tile_height(b.after.scaled) if b.after.matrices and planes == 1 else width
    cdef Int row = round_up(share(b.slabs, index, b.tasks) * planes * width, height)
    cdef Int end = min(round_up(share(b.slabs, index + 1, b.tasks) * planes * width, height), b.middle.lines * width)
    cdef Int stop, line, end_line
    cdef float* origin = NULL
    aim_at_bands(&b)
    if worker.holds < 0:  # otherwise the bands carry on, if this task follows the worker's last
        worker.holds = 0
        before[0] = Band(<float*>(worker.scratch + 2 * CACHE_LINE), b.stride, 0, 0)
        after[0] = Band(before.data + round_up(b.capacity_before * b.stride, 16), b.stride, 0, 0)
    cdef char* scratch = <char*>(after.data + round_up(b.capacity_after * b.stride, 16))
    while row < end:
        stop = min(round_up(row + b.lines_at_once * width, height), end)
        line, end_line = row // width, ceil_div(stop, width)
        if b.after.matrices:
            origin = make_room(after, row, end_line * width, width, 0)
            line, after.end = after.end // width, max(after.end, end_line * width)
        if line < end_line and rows_before(&b):
            run_before(&b, before, line, end_line, scratch)
        run_middle(&b, line, end_line, origin)
        if b.after.matrices:
            run_after(&b, row, stop, origin, scratch)
        row = stop


cdef Int prepare_nested(FusedDepthwiseBlock* b) noexcept nogil:
    """Returns the scratch that the products need."""
    cdef Launch before, after
    before.threads, before.scratch, after.threads, after.scratch = 1, 0, 1, 0
    if b.stem.rows:
        prepare_direct(&b.stem, &before)
    if b.before.matrices:
        prepare_gemm(&b.before, &before)
    if b.after.matrices:
        prepare_gemm(&b.after, &after)
    return max(before.scratch, after.scratch)


cdef void prepare_fused_depthwise_block(FusedDepthwiseBlock* b, Launch* launch) noexcept nogil:
    cdef const Window* w = &b.middle.window
    cdef Int width = w.x.positions, planes = w.z.positions
    if width == 0 or b.middle.lines == 0:
        return
    b.slabs = b.middle.lines // planes
    # A vector that straddles two cache lines costs two loads. Elementwise maths may take all pixels for one row.
    b.stride = w.channels if b.mapped.pixels or w.channels < LANES else round_up(w.channels, LANES)
    b.lines_at_once = ceil_div(ROWS_AT_ONCE, width) if b.stem.rows or b.before.rows or b.after.rows else 1
    # Rounding to tiles and lines adds to what is needed at once.
    cdef Int lines = b.lines_at_once + ceil_div(LANES + 8, width) + 2, slabs = ceil_div(lines - 1, planes) + 1
    cdef Int input_slabs = slabs * max(w.y.stride, ceil_div(w.y.length, w.y.positions)) + extent(&w.y)
    if rows_before(b):
        b.capacity_before = max(input_slabs * w.z.length * w.x.length + 4 * LANES, roomy_rows(b.stride))
    if b.after.matrices:
        b.capacity_after = lines * width
    cdef Int depth = b.before.b.depth + b.stem.b.depth + b.after.b.columns + w.z.taps * w.y.taps * w.x.taps
    launch.tasks = b.tasks = min(
        task_count(launch, b.slabs, planes * width * w.channels * depth // (2 * LANES)),
        max(b.slabs // (LEAST_SLABS * launch.threads), 1) * launch.threads,
    )
    launch.scratch = 4 * CACHE_LINE + 4 * b.stride * (b.capacity_before + b.capacity_after)
    launch.scratch += prepare_nested(b)
    launch.task, launch.flushes = <Task>run_slabs, True


KERNELS = {"FusedDepthwiseBlock": <size_t>prepare_fused_depthwise_block}
