from libc.stdint cimport uint8_t

from ..elementwise.chain cimport PostOps
from ..gemm.partition cimport Split
from ..runtime.kernel cimport Int, Launch


cdef struct BlockWeights:
    Int columns
    Int blocks  # of a column
    Int block  # a multiple of 16
    Int bits
    const float* words  # (panels, words of a column, PANEL), each as the file has it
    const char* scales  # (panels, blocks, PANEL)
    Int narrow_scales  # whether they are bfloat16
    const uint8_t* zeros  # likewise, or NULL
    Int zero  # the one that all share; 1 if they have their own


cdef struct BlockwiseGemm:
    Int rows
    Int depth
    const float* a
    Int a_stride
    Int rounds  # whether A may be rounded to int8
    BlockWeights w
    PostOps post
    # Derived:
    Split split
    Int panels
    Int row_bytes  # of A in scratch: whole blocks of floats, or of int8 and then their notes
    Int totals_at  # in scratch


cdef void prepare_blockwise_gemm(BlockwiseGemm* g, Launch* launch) noexcept nogil
