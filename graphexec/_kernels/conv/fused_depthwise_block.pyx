"""A depthwise convolution or a pooling, nested with the products before and after it, a few lines at a time.

Elementwise maths, such as a cast, can stand for the first product. The tensors between them never exist whole: each
worker keeps a band of their rows in its own L2. Rows are cut where the kernels alone would cut them, so the results
are the same to the bit.
"""
from libc.string cimport memmove

from ..elementwise.chain cimport Chain, run_chain
from ..gemm.gemm cimport Gemm, multiply_rows, prepare_gemm
from ..gemm.macrokernel cimport tile_height
from ..gemm.window cimport Axis
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Int, Launch, Task, Worker, ceil_div, round_up, share, task_count
from ..simd.simd cimport LANES
from .depthwise_pool cimport DepthwisePool, depthwise_lines
from .direct cimport Direct, convolve_rows, prepare_direct
from .indirection cimport bundle_count

cdef enum:
    ROWS_AT_ONCE = 48  # enough for a product to repay its set-up
    LEAST_LINES = 7  # of a task; whoever steals one must first fill the band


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
    Int lines_at_once
    Int capacity_before  # rows
    Int capacity_after
    Int tasks


cdef struct Band:  # the rows of a tensor that a worker has
    float* data
    Int capacity
    Int stride
    Int first
    Int end


cdef inline float* make_room(Band* band, Int first, Int end, Int multiple) noexcept nogil:
    """Keep what there is from `first` on, with room up to `end`. Returns where row 0 would be."""
    if not band.first <= first <= band.end:
        band.first = band.end = first - first % multiple
    elif end - band.first > band.capacity or first == band.end:  # with nothing to keep, the start is in L1
        memmove(band.data, band.data + (first - band.first) * band.stride, 4 * (band.end - first) * band.stride)
        band.first = first
    return band.data - band.first * band.stride


cdef inline Int input_row(const FusedDepthwiseBlock* b, Int line, Int tap) noexcept nogil:
    """The first pixel of the input line that is `tap` below the top of an output line's window."""
    cdef const Axis* y = &b.middle.window.y
    cdef Int inside = min(max(line % y.positions * y.stride - y.before + tap, 0), y.length)
    return (line // y.positions * y.length + inside) * b.middle.window.x.length


cdef inline Int extent(const Axis* axis) noexcept nogil:
    return (axis.taps - 1) * axis.dilation + 1


cdef inline Int rows_before(const FusedDepthwiseBlock* b) noexcept nogil:
    return b.stem.rows or b.before.rows or b.mapped.pixels


cdef inline void map_pixels(const PixelMap* m, float* out, Int first, Int end, Int channels) noexcept nogil:
    if m.is_one_row:
        run_chain(m.chain, out + first * channels, 0, 0, 1, first * channels, (end - first) * channels)
    else:
        run_chain(m.chain, out + first * channels, channels, first, end - first, 0, channels)


cdef void run_middle(FusedDepthwiseBlock* b, Band* band, Int line, Int end_line, char* scratch) noexcept nogil:
    cdef Int height = b.stem.split.multiple if b.stem.rows else tile_height(b.before.scaled)
    cdef Int end = min(round_up(input_row(b, end_line - 1, extent(&b.middle.window.y)), height), rows_before(b))
    if rows_before(b):
        b.before.post.out = b.stem.post.out = make_room(band, input_row(b, line, 0), end, height)
        b.middle.images = <char*>b.before.post.out
        if b.stem.rows:
            convolve_rows(&b.stem, band.end, end, 0, bundle_count(&b.stem.groups), scratch)
        elif b.before.rows:
            multiply_rows(&b.before, band.end, end, scratch)
        elif band.end < end:
            map_pixels(&b.mapped, b.before.post.out, band.end, end, band.stride)
        band.end = max(band.end, end)
    depthwise_lines(&b.middle, line, end_line, 0, b.middle.window.channels)


cdef void run_lines(const FusedDepthwiseBlock* arguments, Int index, Worker* worker) noexcept nogil:
    cdef FusedDepthwiseBlock b = arguments[0]
    cdef Band* before = <Band*>worker.scratch
    cdef Band* after = before + 1
    cdef Int width = b.middle.window.x.positions, channels = b.middle.window.channels
    cdef Int height = tile_height(b.after.scaled)
    cdef Int line = share(b.middle.lines, index, b.tasks), end_line = share(b.middle.lines, index + 1, b.tasks)
    cdef Int row, end, stop
    if worker.holds < 0:  # otherwise the bands carry on, if this task follows the worker's last
        worker.holds = 0
        before[0] = Band(<float*>(worker.scratch + 2 * CACHE_LINE), b.capacity_before, channels, 0, 0)
        after[0] = Band(before.data + round_up(b.capacity_before * channels, 16), b.capacity_after, channels, 0, 0)
    cdef char* scratch = <char*>(after.data + round_up(b.capacity_after * channels, 16))
    if not b.after.matrices:
        while line < end_line:
            run_middle(&b, before, line, min(line + b.lines_at_once, end_line), scratch)
            line += b.lines_at_once
        return
    row, end = round_up(line * width, height), min(round_up(end_line * width, height), b.after.rows)
    while row < end:
        stop = min(round_up(row + b.lines_at_once * width, height), end)
        end_line = ceil_div(stop, width)
        b.after.a.data = b.middle.post.out = make_room(after, row, end_line * width, width)
        if after.end < end_line * width:
            run_middle(&b, before, after.end // width, end_line, scratch)
            after.end = end_line * width
        multiply_rows(&b.after, row, stop, scratch)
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
    cdef const Axis* y = &b.middle.window.y
    cdef Int width = b.middle.window.x.positions, channels = b.middle.window.channels
    if width == 0 or b.middle.lines == 0:
        return
    b.lines_at_once = ceil_div(ROWS_AT_ONCE, width) if b.stem.rows or b.before.rows or b.after.rows else 1
    # Rounding to tiles and lines adds to what is needed at once. Any more room makes the moves rarer.
    cdef Int lines = b.lines_at_once + ceil_div(LANES + 8, width) + 2, roomy = l2_bytes // (16 * channels)
    cdef Int input_lines = lines * max(y.stride, ceil_div(y.length, y.positions)) + extent(y)
    if rows_before(b):
        b.capacity_before = max(input_lines * b.middle.window.x.length + 4 * LANES, roomy)
    if b.after.matrices:
        b.capacity_after = lines * width
    cdef Int depth = b.before.b.depth + b.stem.b.depth + b.after.b.columns + y.taps * b.middle.window.x.taps
    launch.tasks = b.tasks = min(
        task_count(launch, b.middle.lines, width * channels * depth // (2 * LANES)),
        max(b.middle.lines // (LEAST_LINES * launch.threads), 1) * launch.threads,
    )
    launch.scratch = 4 * CACHE_LINE + 4 * channels * (b.capacity_before + b.capacity_after)
    launch.scratch += prepare_nested(b)
    launch.task, launch.flushes = <Task>run_lines, True


KERNELS = {"FusedDepthwiseBlock": <size_t>prepare_fused_depthwise_block}
