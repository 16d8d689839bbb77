from ..runtime.kernel cimport Int


cdef struct Heads:  # (batch, heads, tokens, features), with contiguous features
    char* data
    Int itemsize
    Int batch_stride
    Int head_stride
    Int token_stride


cdef inline char* token(const Heads* x, Int batch, Int head, Int index) noexcept nogil:
    return x.data + (batch * x.batch_stride + head * x.head_stride + index * x.token_stride) * x.itemsize
