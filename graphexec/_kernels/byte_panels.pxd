from libc.stdint cimport int32_t

from .kernel cimport Int, ceil_div
from .tile cimport PANEL


cdef struct PanelHeader:  # then come the words: four int8 of one column, for each column in turn
    int32_t sums[PANEL]  # of each column, less its zero points
    int32_t zeros[PANEL]


cdef inline Int byte_words(Int depth) noexcept nogil:
    return ceil_div(depth, 4)


cdef inline int32_t* order_of(const PanelHeader* panel, Int words, Int vector) noexcept nogil:
    """Without HAS_BYTE_DOTS, a panel ends with an order for each vector of its columns.

    That is the index of every word, couples first, and then how many of them are in couples.
    """
    return <int32_t*>(panel + 1) + PANEL * words + vector * (words + 1)


cdef Int byte_panel_bytes(Int depth) noexcept nogil
