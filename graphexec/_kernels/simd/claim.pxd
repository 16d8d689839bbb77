"""A result's memory was last read by another core, as a rule. A store waits for it, unless it was claimed in time."""
from ..runtime.kernel cimport CACHE_LINE, Int


cdef extern from "claim.h" nogil:
    void claim(const void*)


cdef inline void claim_floats(const float* target, Int count) noexcept nogil:
    cdef Int at
    for at from 0 <= at < count by CACHE_LINE // 4:
        claim(target + at)
