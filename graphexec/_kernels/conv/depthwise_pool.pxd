from ..elementwise.chain cimport PostOps
from ..gemm.window cimport Window
from ..quantised.requantise cimport Coding, Requantise
from ..runtime.kernel cimport Int

cpdef enum Gathering:
    WEIGHTED
    LARGEST
    TOTAL
    MEAN
    WEIGHTED_INT8  # bytes are read as steps from their zero point
    LARGEST_INT8


cdef struct DepthwisePool:
    Int gathering
    Window window
    const char* images
    Coding coding  # if they are int8
    const float* weights  # (taps, channels)
    Int lines  # of the output, over all images
    PostOps post
    Requantise requantise  # without a residual; the weights and the bias are in its steps
    # Derived:
    Int parts
    Int strips  # of channels, when there are too few pixels to share out


cdef void depthwise_lines(const DepthwisePool* s, Int first, Int end, Int channel, Int channels) noexcept nogil
