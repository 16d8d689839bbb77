"""Pools the bins of regions of NHWC images: RoiAlign's bilinear samples, or the maximum of whole pixels."""
from libc.math cimport INFINITY, ceil, floor

from ..runtime.kernel cimport Int, Launch, Task, Unrolled, Worker, ceil_div, report_bad_index, share, task_count
from ..simd.simd cimport LANES, fill_floats, load_upto, splat, store_upto, vf, zeros
from ..simd.vmath cimport maximum

cpdef enum RoiMode:
    ALIGNED_MEAN
    ALIGNED_MAXIMUM
    PIXEL_MAXIMUM

cdef enum:
    FEW_SAMPLES = 64


cdef struct RoiPool:
    const float* x
    const float* regions  # (count, 4): the left, the top, the width and the height, in pixels
    const Int* images  # that the regions lie in
    float* out  # (count, down, across, channels)
    Int mode
    Int batch
    Int height
    Int width
    Int channels
    Int count
    Int down  # bins
    Int across
    Int samples  # along each axis of a bin; 0 for about one to a pixel
    Int tasks  # derived


cdef struct BinSamples:  # along one axis
    double first  # where the first of those that may be in the image lies
    double step
    Int count  # of those
    double total  # with the others, which count as 0


cdef struct Neighbours:  # the pixels on either side of a sample
    Int positions[2]
    float weights[2]


cdef inline double within(double x, double low, double high) noexcept nogil:
    """NaN gives `low`."""
    return min(x, high) if x > low else low


cdef BinSamples samples_of(const RoiPool* r, double start, double extent, Int length) noexcept nogil:
    cdef double total = r.samples if r.samples else within(ceil(<float>extent), 0, INFINITY)
    cdef double step = extent / total
    cdef double skipped = 0
    cdef Int count = r.samples if r.samples else total > 0
    if not r.samples and total > 1:  # a vast region takes no longer than the image
        skipped = within(floor((-1 - start) / step) - 1, 0, total)
        count = <Int>within(total - skipped, 0, 2 * length + 6)
    return BinSamples(start + (skipped + 0.5) * step, step, count, total)


cdef inline bint find_neighbours(double place, Int length, Neighbours* found) noexcept nogil:
    """Returns whether the sample is in the image."""
    if not -1 <= place <= length:
        return False
    place = within(place, 0, length - 1)
    found.positions[0] = <Int>place
    found.positions[1] = min(<Int>place + 1, length - 1)
    found.weights[0] = 1 - (place - <Int>place)
    found.weights[1] = place - <Int>place
    return True


cdef inline void add_sample(
    const RoiPool* r, const float* image, const Neighbours* y, const Neighbours* x, float* out
) noexcept nogil:
    cdef const float* pixels[4]
    cdef vf weights[4]
    cdef vf total, term
    cdef Int at
    cdef Int channels = r.channels
    cdef bint sums = r.mode == ALIGNED_MEAN
    cdef Unrolled i
    for i in range(4):
        pixels[i] = image + (y.positions[i // 2] * r.width + x.positions[i % 2]) * channels
        weights[i] = splat(y.weights[i // 2] * x.weights[i % 2])
    for at from 0 <= at < channels by LANES:
        total = load_upto(out + at, channels - at)
        for i in range(4):
            term = weights[i] * load_upto(pixels[i] + at, channels - at)
            total = total + term if sums else maximum(total, term)
        store_upto(out + at, total, channels - at)


cdef void align_bin(
    const RoiPool* r, const float* image, BinSamples down, BinSamples across, float* out, float* line
) noexcept nogil:
    """`line` is room for the sum of one line of samples, which keeps the sum of a large bin accurate."""
    cdef Int i, j, at
    cdef Int inside = 0
    cdef double total = max(down.total * across.total, 1)
    cdef bint by_lines = r.mode == ALIGNED_MEAN and total > FEW_SAMPLES
    cdef Neighbours y, x
    fill_floats(out, splat(0 if r.mode == ALIGNED_MEAN else -INFINITY), r.channels)
    for i in range(down.count):
        if not find_neighbours(down.first + i * down.step, r.height, &y):
            continue
        if by_lines:
            fill_floats(line, zeros(), r.channels)
        for j in range(across.count):
            if find_neighbours(across.first + j * across.step, r.width, &x):
                add_sample(r, image, &y, &x, line if by_lines else out)
                inside += 1
        for at in range(r.channels if by_lines else 0):
            out[at] += line[at]
    for at in range(r.channels):
        if r.mode == ALIGNED_MEAN:
            out[at] /= <float>total
        elif inside < total and out[at] < 0:
            out[at] = 0


cdef inline Int bin_edge(double start, double extent, Int number, Int bins, Int length, bint ends) noexcept nogil:
    cdef double offset = extent * number / bins
    return <Int>within(start + (ceil(offset) if ends else floor(offset)), 0, length)


cdef void pool_bin(const RoiPool* r, const float* image, const float* region, Int i, Int j, float* out) noexcept nogil:
    cdef Int top = bin_edge(region[1], region[3], i, r.down, r.height, False)
    cdef Int bottom = bin_edge(region[1], region[3], i + 1, r.down, r.height, True)
    cdef Int left = bin_edge(region[0], region[2], j, r.across, r.width, False)
    cdef Int right = bin_edge(region[0], region[2], j + 1, r.across, r.width, True)
    cdef Int at, row, column
    cdef vf peak
    for at from 0 <= at < r.channels by LANES:
        peak = splat(-INFINITY) if top < bottom and left < right else zeros()
        for row in range(top, bottom):
            for column in range(left, right):
                peak = maximum(peak, load_upto(image + (row * r.width + column) * r.channels + at, r.channels - at))
        store_upto(out + at, peak, r.channels - at)


cdef void pool_line(const RoiPool* r, const float* image, Int line, Worker* worker) noexcept nogil:
    """A row of one region's bins."""
    cdef const float* region = r.regions + 4 * (line // r.down)
    cdef float* out = r.out + line * r.across * r.channels
    cdef double width = <double>region[2] / r.across, height = <double>region[3] / r.down
    cdef BinSamples across
    cdef BinSamples down = samples_of(r, region[1] + line % r.down * height, height, r.height)
    cdef Int j
    for j in range(r.across):
        if r.mode == PIXEL_MAXIMUM:
            pool_bin(r, image, region, line % r.down, j, out + j * r.channels)
        else:
            across = samples_of(r, region[0] + j * width, width, r.width)
            align_bin(r, image, down, across, out + j * r.channels, <float*>worker.scratch)


cdef void pool_part(const RoiPool* r, Int index, Worker* worker) noexcept nogil:
    cdef Int line, number
    for line in range(share(r.count * r.down, index, r.tasks), share(r.count * r.down, index + 1, r.tasks)):
        number = r.images[line // r.down]
        if not 0 <= number < r.batch:
            report_bad_index(worker, number, r.batch)
            return
        pool_line(r, r.x + number * r.height * r.width * r.channels, line, worker)


cdef void prepare_roi_pool(RoiPool* r, Launch* launch) noexcept nogil:
    launch.task = <Task>pool_part
    launch.scratch = r.channels * sizeof(float)
    launch.tasks = r.tasks = task_count(launch, r.count * r.down, r.across * (100 + 20 * ceil_div(r.channels, LANES)))


KERNELS = {"RoiPool": <size_t>prepare_roi_pool}
