from ..runtime.kernel cimport Int
from ..simd.typed cimport vd


cdef void bitonic_sort(vd* x, Int count) noexcept nogil
