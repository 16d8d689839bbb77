from ..runtime.kernel cimport Launch
from .gemm cimport Gemm


cdef void prepare_gemv(Gemm* g, Launch* launch) noexcept nogil
