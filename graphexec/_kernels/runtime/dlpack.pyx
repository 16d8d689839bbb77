"""NumPy's `from_dlpack`, for bfloat16 too. NumPy refuses that, so it is handed over as uint16.

A tensor is writable unless its capsule says otherwise, where some versions of NumPy make it read-only.
"""
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport strcmp

import numpy as np

cnp.import_array()

cdef enum:  # DLPack's codes of dtypes
    UNSIGNED = 1
    BRAIN_FLOAT = 4

cdef enum:
    READ_ONLY = 1  # a flag


cdef struct DLTensor:  # its first fields
    void* data
    uint64_t device
    int32_t rank
    uint8_t code
    uint8_t bits


cdef struct DLManagedTensorVersioned:
    uint64_t version
    void* context
    void* deleter
    uint64_t flags
    DLTensor tensor


cdef class Relabelled:
    cdef object tensor
    cdef bint is_bfloat16, is_read_only

    def __dlpack__(self, **options):
        capsule = self.tensor.__dlpack__(**options)
        cdef const char* name = PyCapsule_GetName(capsule)
        cdef DLTensor* tensor = <DLTensor*>PyCapsule_GetPointer(capsule, name)
        if name and strcmp(name, "dltensor_versioned") == 0:
            self.is_read_only = (<DLManagedTensorVersioned*>tensor).flags & READ_ONLY
            tensor = &(<DLManagedTensorVersioned*>tensor).tensor
        elif not name or strcmp(name, "dltensor") != 0:
            return capsule
        if tensor.code == BRAIN_FLOAT and tensor.bits == 16:
            tensor.code, self.is_bfloat16 = UNSIGNED, True
        return capsule


def from_dlpack(tensor):
    cdef Relabelled relabelled = Relabelled()
    relabelled.tensor = tensor
    array = np.from_dlpack(relabelled)
    if not relabelled.is_read_only:
        cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    if not relabelled.is_bfloat16:
        return array
    import ml_dtypes  # too slow to import always
    return array.view(ml_dtypes.bfloat16)
