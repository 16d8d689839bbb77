from .kernel cimport Int
from .window cimport Window


cdef void gather_patches(
    const Window* window, const float* images, Int first, Int count, float* target, Int stride
) noexcept nogil
