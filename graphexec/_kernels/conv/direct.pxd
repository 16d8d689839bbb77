from ..elementwise.chain cimport PostOps
from ..gemm.pack_b cimport Panels
from ..gemm.partition cimport Split
from ..gemm.window cimport Window
from ..runtime.kernel cimport Int, Launch
from .blocked_layout cimport Blocks
from .indirection cimport Groups


cdef struct Direct:
    Window window
    const float* images
    Int rows  # pixels of the result, or of each of its matrices
    Int matrices  # 1, or with `blocked` the images
    Groups groups
    Panels b  # plain float32, with a matrix for each bundle of groups; it may end before the last run does
    Int in_pairs  # whether each of its rows holds two channels, by turns
    PostOps post
    Blocks blocked  # if it has data, the result goes there, and any chain runs in place
    # Derived:
    Split split
    Int spare_at  # bytes into scratch, for results that a chain will store


cdef void prepare_direct(Direct* d, Launch* launch) noexcept nogil
cdef void convolve_rows(const Direct* d, Int first, Int end, Int bundle, Int bundles, char* scratch) noexcept nogil
