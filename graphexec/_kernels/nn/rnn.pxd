from ..runtime.kernel cimport Int
from ..simd.simd cimport choose, is_less, splat, vf, zeros
from ..simd.vmath cimport abs, exp_below_one, negative

cpdef enum Cell:
    TANH_RNN
    RELU_RNN
    GRU
    LSTM

cdef enum:
    MOST_ROWS = 32  # keeps a task's gates near L1
    LOW_TILE = 4  # rows; the fewest that keep the multipliers fed from L2


cdef inline vf logistic(vf x) noexcept nogil:
    cdef vf tail = exp_below_one(negative(abs(x)))
    return choose(is_less(x, zeros()), tail, splat(1)) / (splat(1) + tail)


cdef inline Int note_count(Int cell) noexcept nogil:
    """As in ops/backward/rnn.py, which says what they are."""
    return 6 if cell == LSTM else 5 if cell == GRU else 2
