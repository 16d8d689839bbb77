"""Fourier transforms of the frames of a signal, by Stockham's algorithm, with a frame in each lane.

It computes in float64 whatever it reads, so a quiet bin beside a loud one keeps all of float32's digits.
"""
from libc.math cimport cos, sin

from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, share, task_count
from ..simd.typed cimport DOUBLE_LANES, splat_double, vd

ctypedef fused Sample:
    float
    double


cdef struct Fft:
    const char* x  # (signals, samples, parts), where 2 parts are a complex number
    const double* window  # optional
    const double* roots  # exp(-2 pi i k / length) for each k, as pairs
    char* out  # (signals, frames, bins, 2)
    Int itemsize
    Int signals
    Int samples
    Int parts
    Int frames
    Int hop
    Int length
    Int bins
    Int inverse
    double phase  # by which the result is turned
    # Derived:
    double scale_real
    double scale_imaginary
    Int tasks


cdef struct Complexes:
    vd real
    vd imaginary


cdef inline Complexes plus(Complexes a, Complexes b) noexcept nogil:
    return Complexes(a.real + b.real, a.imaginary + b.imaginary)


cdef inline Complexes minus(Complexes a, Complexes b) noexcept nogil:
    return Complexes(a.real - b.real, a.imaginary - b.imaginary)


cdef inline Complexes times(Complexes a, Complexes b) noexcept nogil:
    return Complexes(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real)


cdef inline Complexes root(const Fft* f, Int k) noexcept nogil:
    return Complexes(splat_double(f.roots[2 * k]), splat_double(f.roots[2 * k + 1]))


cdef void radix_4_pass(const Fft* f, const Complexes* x, Complexes* y, Int stride) noexcept nogil:
    """`stride` interleaved transforms become four times as many, of a quarter of the length."""
    cdef Int j, at
    cdef Int apart = f.length // 4
    cdef Complexes even_sum, even_gap, odd_sum, odd_gap, turned
    for j in range(apart // stride):
        for at in range(stride):
            even_sum, even_gap = plus(x[at], x[at + 2 * apart]), minus(x[at], x[at + 2 * apart])
            odd_sum, odd_gap = plus(x[at + apart], x[at + 3 * apart]), minus(x[at + apart], x[at + 3 * apart])
            turned = Complexes(odd_gap.imaginary, -odd_gap.real)
            y[at] = plus(even_sum, odd_sum)
            y[at + stride] = times(plus(even_gap, turned), root(f, j * stride))
            y[at + 2 * stride] = times(minus(even_sum, odd_sum), root(f, 2 * j * stride))
            y[at + 3 * stride] = times(minus(even_gap, turned), root(f, 3 * j * stride))
        x += stride
        y += 4 * stride


cdef void any_pass(const Fft* f, const Complexes* x, Complexes* y, Int stride, Int radix) noexcept nogil:
    """As `radix_4_pass`, with each small transform by its definition."""
    cdef Int j, at, output, term, k
    cdef Int apart = f.length // radix
    cdef Complexes total
    for j in range(apart // stride):
        for output in range(radix):
            for at in range(stride):
                total = x[at]
                k = 0
                for term in range(1, radix):
                    k += output * apart
                    k -= f.length if k >= f.length else 0
                    total = plus(total, times(x[at + term * apart], root(f, k)))
                y[at] = times(total, root(f, output * j * stride))
            y += stride
        x += stride


cdef inline Int next_radix(Int length) noexcept nogil:
    """Odd factors come first. The middle bin of a real signal then meets only real roots, and is exactly real."""
    cdef Int odd = length // (length & -length)
    cdef Int radix = 3
    if odd == 1:
        return min(length, 4)
    while odd % radix:
        radix += 2
    return radix


cdef const Complexes* transform(const Fft* f, Complexes* x, Complexes* spare) noexcept nogil:
    """Returns whichever of the two holds the result."""
    cdef Int radix
    cdef Int stride = 1
    while stride < f.length:
        radix = next_radix(f.length // stride)
        if radix == 4:
            radix_4_pass(f, x, spare, stride)
        else:
            any_pass(f, x, spare, stride, radix)
        x, spare = spare, x
        stride *= radix
    return x


cdef inline void read_frame(const Fft* f, const Sample* x, double* lane) noexcept nogil:
    cdef Int at, part
    cdef Int parts = f.parts
    cdef const double* window = f.window
    for part in range(parts):
        for at in range(f.length):
            lane[(2 * at + part) * DOUBLE_LANES] = x[at * parts + part] * (window[at] if window else 1.0)


cdef inline void write_frame(const Fft* f, const double* lane, Sample* out) noexcept nogil:
    cdef Int at, k
    cdef Int mirrored = f.length if f.inverse else 0
    cdef double real, imaginary
    cdef double scale_real = f.scale_real, scale_imaginary = f.scale_imaginary
    for at in range(f.bins):
        k = mirrored - at if mirrored and at else at
        real, imaginary = lane[2 * k * DOUBLE_LANES], lane[(2 * k + 1) * DOUBLE_LANES]
        out[2 * at] = <Sample>(real * scale_real - imaginary * scale_imaginary)
        out[2 * at + 1] = <Sample>(real * scale_imaginary + imaginary * scale_real)


cdef void transform_frames(const Fft* f, const Sample* x, Int first, Complexes* scratch) noexcept nogil:
    """A vector of them, from number `first` among all the signals' frames."""
    cdef Int at, lane, frame
    cdef Int lanes = min(f.signals * f.frames - first, <Int>DOUBLE_LANES)
    for at in range(f.length):
        scratch[at] = Complexes(splat_double(0), splat_double(0))
    for lane in range(lanes):
        frame = first + lane
        read_frame(f, x + (frame // f.frames * f.samples + frame % f.frames * f.hop) * f.parts, <double*>scratch + lane)
    cdef const double* spectra = <const double*>transform(f, scratch, scratch + f.length)
    for lane in range(lanes):
        write_frame(f, spectra + lane, <Sample*>f.out + (first + lane) * f.bins * 2)


cdef void transform_part(const Fft* f, Int index, Worker* worker) noexcept nogil:
    cdef Int vector
    cdef Int vectors = ceil_div(f.signals * f.frames, DOUBLE_LANES)
    for vector in range(share(vectors, index, f.tasks), share(vectors, index + 1, f.tasks)):
        if f.itemsize == 4:
            transform_frames(f, <const float*>f.x, vector * DOUBLE_LANES, <Complexes*>worker.scratch)
        else:
            transform_frames(f, <const double*>f.x, vector * DOUBLE_LANES, <Complexes*>worker.scratch)


cdef void prepare_fft(Fft* f, Launch* launch) noexcept nogil:
    f.scale_real = cos(f.phase) / (f.length if f.inverse else 1)
    f.scale_imaginary = sin(f.phase) / (f.length if f.inverse else 1)
    launch.task = <Task>transform_part
    launch.tasks = f.tasks = task_count(launch, ceil_div(f.signals * f.frames, DOUBLE_LANES), 40 * f.length)
    launch.scratch = 2 * f.length * sizeof(Complexes)


KERNELS = {"Fft": <size_t>prepare_fft}
