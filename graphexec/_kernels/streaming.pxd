from .gemm cimport Gemm
from .kernel cimport Launch


cdef void prepare_streaming(Gemm* g, Launch* launch) noexcept nogil
