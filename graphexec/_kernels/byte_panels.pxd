from libc.stdint cimport int32_t

from .kernel cimport Int, ceil_div
from .tile cimport PANEL


cdef struct PanelHeader:  # then come the words: four int8 of one column, for each column in turn
    int32_t sums[PANEL]  # of each column, less its zero points
    int32_t zeros[PANEL]


cdef inline Int byte_words(Int depth) noexcept nogil:
    return ceil_div(depth, 4)


cdef inline Int byte_panel_bytes(Int depth) noexcept nogil:
    return sizeof(PanelHeader) + 4 * PANEL * byte_words(depth)
