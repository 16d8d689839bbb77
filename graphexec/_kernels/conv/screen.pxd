from libc.stdint cimport uint8_t

from ..elementwise.chain cimport PostOps
from ..gemm.pack_b cimport Panels
from ..gemm.window cimport Window
from ..runtime.kernel cimport Int

cdef enum Verdict:  # on one output
    TRANSFORMED
    DIRECT
    REPEATED  # its window equals that of the output before it

cdef enum:
    BACKLOG = 24  # outputs that are multiplied together


cdef struct Screened:  # a convolution with stride 1 along its last axis
    Window window
    const float* images
    Int batch
    Panels direct  # the weights as they are
    const float* least_sizes  # how large each channel's weights can be taken to be; NULL if they are all alike
    const float* most_sizes
    const float* spreads  # what parts of the weights need of the data (spread.pyx)
    Int spread_count
    double rounding  # how much more the transforms round than those of F(4x4, 3x3)
    PostOps post


cdef struct Tiling:
    Int height  # outputs of a tile, down and across
    Int width
    Int reach  # the pixels of a line that it reads


cdef struct Backlog:  # outputs that wait to be computed directly
    const Screened* convolution
    Int first_panel
    Int end_panel
    float* scratch
    Int count
    Int rows[BACKLOG]
    Int repeats[BACKLOG]


cdef Int screening_floats(const Screened* c, Tiling tiling, Int pixels) noexcept nogil
cdef Int screen(
    const Screened* c, Tiling tiling, Int row, Int pixels, uint8_t* verdicts, Int stride, float* scratch
) noexcept nogil
cdef void open_backlog(
    Backlog* backlog, const Screened* c, Int first_panel, Int end_panel, float* scratch
) noexcept nogil
cdef void add_to_backlog(Backlog* backlog, Int row, const uint8_t* verdicts, Int pixels) noexcept nogil
cdef void clear_backlog(Backlog* backlog) noexcept nogil
