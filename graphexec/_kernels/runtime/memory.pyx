"""Memory for arenas, weights and outputs: aligned, on huge pages where that pays, and returned to the OS."""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_INCREF

from .kernel cimport CACHE_LINE, round_up
from .processor cimport atomic_add, atomic_get, atomic_set
from .system cimport advise_huge_pages, allocate_aligned, free_aligned, map_pages, trim_heap, unmap_pages

from graphexec.errors import OutOfMemoryError
from graphexec.quotas import allowed_memory

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type, cnp.dtype, int, const cnp.npy_intp*, void*, void* data, int flags, void*)

cdef enum:
    WORTH_TRIMMING = 4 << 20
    HUGE_PAGE = 2 << 20
    SMALLEST_RECYCLED = 32 << 10  # malloc keeps smaller blocks itself; larger ones come back as fresh pages


cdef class Block:
    """Uninitialised bytes that start on a cache line. NumPy reads them through the buffer protocol."""

    def __cinit__(self, Int size):
        self.size = size
        if size < HUGE_PAGE:
            self.start = <char*>allocate_aligned(size, CACHE_LINE)
        elif size <= allowed_memory():
            self.mapped = size + HUGE_PAGE
            self.mapping = map_pages(self.mapped)
            if self.mapping:
                self.start = <char*>round_up(<Int>self.mapping, HUGE_PAGE)
                advise_huge_pages(self.start, size)
        if not self.start:
            raise OutOfMemoryError(f"cannot allocate {size / 2.0 ** 30:,.1f} GiB")

    def __dealloc__(self):
        if self.mapping:
            unmap_pages(self.mapping, self.mapped)
        else:
            free_aligned(self.start)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)


cdef Int untrimmed = 0  # bytes of weights that were freed, and that no newer weights have taken


cpdef void return_freed_pages() noexcept:
    trim_heap()
    atomic_set(&untrimmed, 0)


cdef class Weights(Block):
    """The pages of a dropped model go back to the OS."""

    def __cinit__(self, Int size):
        atomic_set(&untrimmed, max(atomic_get(&untrimmed) - size, 0))  # a lost update only moves the next trim

    def __dealloc__(self):
        if atomic_add(&untrimmed, 0 if self.mapping else self.size) > WORTH_TRIMMING:
            return_freed_pages()


cdef class Lease:
    """The base of an output array. When the user drops the array, the block goes back to the recycler."""

    cdef Block block
    cdef Recycler recycler

    def __cinit__(self, Block block, Recycler recycler):
        self.block = block
        self.recycler = recycler

    def __del__(self):
        self.recycler.take_back(self.block)


cdef class Recycler:
    """Makes output arrays from the blocks of dropped ones, since faulting in fresh pages can outlast the run."""

    def __cinit__(self):
        self.spares = {}

    cdef object array(self, dtype, int rank, const Int* shape, Int size):
        cdef Lease lease
        cdef Int granule = 4096
        cdef const cnp.npy_intp* sizes = <const cnp.npy_intp*>shape
        if size < SMALLEST_RECYCLED:
            Py_INCREF(dtype)
            return PyArray_NewFromDescr(cnp.ndarray, dtype, rank, sizes, NULL, NULL, 0, NULL)
        while granule < size // 16:  # an output that grows from run to run keeps its size class for a while
            granule *= 2
        size = round_up(size, granule)
        lease = Lease.__new__(Lease, self.spare(size) or Block(size), self)
        Py_INCREF(dtype)
        array = PyArray_NewFromDescr(
            cnp.ndarray, dtype, rank, sizes, NULL, lease.block.start, cnp.NPY_ARRAY_CARRAY, NULL
        )
        cnp.set_array_base(array, lease)
        return array

    @cython.critical_section
    cdef Block spare(self, Int size):
        cdef list spares = self.spares.get(size)
        if not spares:
            return None
        self.held -= size
        return spares.pop()

    @cython.critical_section
    cdef void take_back(self, Block block):
        if self.held + block.size <= self.limit:
            self.held += block.size
            self.spares.setdefault(block.size, []).append(block)

    @cython.critical_section
    cdef void keep_at_most(self, Int limit):
        """Call once a run has its outputs. Whatever it did not take is of a size that is no longer wanted."""
        self.limit = limit
        if self.held > limit // 2:
            self.spares.clear()
            self.held = 0
