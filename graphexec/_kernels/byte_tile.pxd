from libc.stdint cimport int32_t, uint8_t

from .byte_panels cimport PanelHeader
from .chain cimport PostOps
from .kernel cimport Int
from .requantise cimport Requantise


cdef struct ByteProduct:  # some rows of A times one panel of B
    const uint8_t* a  # each row is read on to a whole word
    Int a_stride
    Int rows
    Int a_zero
    const int32_t* a_sums  # of each row; NULL if B has no zero points
    const PanelHeader* panel
    Int words
    Int columns
    # With `b_scales`, the sums become real numbers, and go through the tail of `post` or through `bytes`.
    float a_scale
    const float* b_scales
    Int b_scale_stride
    const PostOps* post
    const Requantise* bytes
    Int row  # where this is in the whole result
    Int column
    float* out  # for a result of floats or of int32
    Int out_stride


cdef void multiply_bytes(const ByteProduct* product) noexcept nogil
