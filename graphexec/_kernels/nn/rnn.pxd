from ..runtime.kernel cimport Int
from ..simd.simd cimport splat, vf
from ..simd.vmath cimport exp, negative

cpdef enum Cell:
    TANH_RNN
    RELU_RNN
    GRU
    LSTM

cdef enum:
    MOST_ROWS = 32  # keeps a task's gates near L1
    LOW_TILE = 4  # rows; the fewest that keep the multipliers fed from L2


cdef inline vf logistic(vf x) noexcept nogil:
    return splat(1) / (splat(1) + exp(negative(x)))


cdef inline Int note_count(Int cell) noexcept nogil:
    """As in ops/backward/rnn.py, which says what they are."""
    return 6 if cell == LSTM else 5 if cell == GRU else 2
