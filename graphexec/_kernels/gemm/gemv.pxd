from ..runtime.kernel cimport Launch
from .gemm cimport Gemm


cdef void prepare_gemv(Gemm* g, Launch* launch) noexcept nogil
cdef bint are_tiny(const Gemm* g) noexcept nogil
cdef void prepare_tiny_products(Gemm* g, Launch* launch) noexcept nogil
