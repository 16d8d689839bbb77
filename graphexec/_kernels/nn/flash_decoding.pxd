from ..runtime.kernel cimport Launch
from .attention_rows cimport Attention


cdef bint can_decode(const Attention* a) noexcept nogil
cdef void prepare_decoding(Attention* a, Launch* launch) noexcept nogil
