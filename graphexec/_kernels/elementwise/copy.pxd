from ..runtime.kernel cimport Int


cdef struct Matrix:  # strides are in bytes
    char* data
    Int row_stride
    Int column_stride


cdef void copy_matrix(const Matrix* target, const Matrix* source, Int rows, Int columns, Int itemsize) noexcept nogil
