"""The geometry of convolution and pooling on NHWC images. Fewer than three axes are padded with 1s."""
from ..runtime.kernel cimport Int, ceil_div


cdef struct Axis:
    Int length
    Int positions  # of the window, so the output's length
    Int taps
    Int stride
    Int dilation
    Int before
    Int step  # elements from one pixel to the next


cdef struct Window:
    Axis z
    Axis y
    Axis x
    Int image_step
    Int channels  # that one window reads


cdef struct Span:  # the taps that fall inside the image
    Int first
    Int end
    Int origin  # the pixel under tap 0


cdef inline Span inside(const Axis* axis, Int position) noexcept nogil:
    cdef Int origin = position * axis.stride - axis.before, first = 0, end = axis.taps
    if origin < 0:
        first = min(-origin if axis.dilation == 1 else ceil_div(-origin, axis.dilation), end)
    if origin + (end - 1) * axis.dilation >= axis.length:
        end = max(axis.length - origin if axis.dilation == 1 else ceil_div(axis.length - origin, axis.dilation), first)
    return Span(first, end, origin)
