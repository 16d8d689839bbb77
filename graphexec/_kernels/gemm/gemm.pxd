from ..elementwise.chain cimport PostOps
from ..runtime.kernel cimport Int, Launch
from .pack_b cimport Panels
from .partition cimport Split
from .window cimport Window


cdef struct Strided:  # a stack of matrices; strides are in elements
    const float* data
    Int* batch_strides
    Int row_stride
    Int column_stride


cdef struct Gemm:
    Int rows
    Strided a
    const Window* window  # if A's rows are the patches of images
    Panels b  # without data, if B is known only at run time
    Strided unpacked_b  # with packed weights, only its batch strides are used, and count matrices
    Int batch_rank
    Int* batch_shape
    Int matrices
    Int side_by_side  # whether the results are groups of columns, not of rows
    PostOps post
    # Derived:
    Split split
    Int scaled
    Int gathered_stride  # 0 if A's rows are read where they lie
    Int scaled_at  # offsets in scratch
    Int spare_at
    Int panel_at


cdef void prepare_gemm(Gemm* g, Launch* launch) noexcept nogil
cdef void multiply_rows(const Gemm* g, Int first, Int end, char* scratch) noexcept nogil
