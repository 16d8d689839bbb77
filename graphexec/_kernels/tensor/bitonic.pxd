from ..runtime.kernel cimport Int
from ..simd.simd cimport vf


cdef void bitonic_sort(vf* x, Int count, Int itemsize) noexcept nogil
