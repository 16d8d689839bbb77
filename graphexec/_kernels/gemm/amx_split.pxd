from ..runtime.kernel cimport Int
from ..simd.simd cimport as_bits, from_bits, shift_left, shift_right, splat_int, store, vf, vi
from .macrokernel cimport Product

cdef enum:
    FLOAT_SLICES = 3

cdef bint has_amx

cdef void multiply_in_slices(const Product* product, bint has_sums) noexcept nogil


cdef inline void store_float_slices(float* target, Int stride, vf first, vf second, int slices) noexcept nogil:
    """Each slice is a vector of words, whose halves are the next eight bits of `first` and of `second`."""
    cdef vf top
    cdef int i
    for i in range(slices):
        top = from_bits(as_bits(second) & splat_int(-65536))
        store(target + i * stride, from_bits(as_bits(top) | shift_right(as_bits(first), 16)))
        first, second = first - from_bits(as_bits(first) & splat_int(-65536)), second - top


cdef inline void store_short_slices(float* target, Int stride, vf first, vf second) noexcept nogil:
    """The high bytes of two vectors of int16, and then their low bytes."""
    cdef vi low = splat_int(0x00ff00ff)
    store(target, from_bits(shift_right(as_bits(first), 8) & low | as_bits(second) & ~low))
    store(target + stride, from_bits(as_bits(first) & low | shift_left(as_bits(second), 8) & ~low))
