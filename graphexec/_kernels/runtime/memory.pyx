"""Memory for arenas, weights and outputs: aligned, on huge pages where that pays, and returned to the OS."""
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport free
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
from posix.stdlib cimport posix_memalign

from .kernel cimport CACHE_LINE, round_up
from .system cimport advise_huge_pages

from graphexec.errors import OutOfMemoryError
from graphexec.quotas import allowed_memory

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type, cnp.dtype, int, const cnp.npy_intp*, void*, void* data, int flags, void*)

cdef extern from *:
    """
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    #define malloc_trim(pad) 0
    #endif
    """
    int malloc_trim(size_t pad)

cdef enum:
    WORTH_TRIMMING = 4 << 20
    HUGE_PAGE = 2 << 20
    SMALLEST_RECYCLED = 32 << 10  # malloc keeps smaller blocks itself; larger ones come back as fresh pages


cdef class Block:
    """Uninitialised bytes that start on a cache line. NumPy reads them through the buffer protocol."""

    def __cinit__(self, Int size):
        cdef void* start = NULL
        self.size = size
        if size < HUGE_PAGE:
            if posix_memalign(&start, CACHE_LINE, size) == 0:
                self.start = <char*>start
                return
        elif size <= allowed_memory():
            start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
            if start != MAP_FAILED:
                self.mapping, self.mapped = start, size + HUGE_PAGE
                self.start = <char*>round_up(<Int>start, HUGE_PAGE)
                advise_huge_pages(self.start, size)
                return
        raise OutOfMemoryError(f"cannot allocate {size / 2.0 ** 30:,.1f} GiB")

    def __dealloc__(self):
        if self.mapping:
            munmap(self.mapping, self.mapped)
        else:
            free(self.start)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)


cdef Int untrimmed = 0  # bytes of weights that were freed, and that no newer weights have taken


cpdef void return_freed_pages() noexcept:
    """glibc keeps the pages of freed blocks, and gives them back to the OS only on request."""
    global untrimmed
    malloc_trim(0)
    untrimmed = 0


cdef class Weights(Block):
    """The pages of a dropped model go back to the OS."""

    def __cinit__(self, Int size):
        global untrimmed
        untrimmed = max(untrimmed - size, 0)

    def __dealloc__(self):
        global untrimmed
        untrimmed += 0 if self.mapping else self.size
        if untrimmed > WORTH_TRIMMING:
            return_freed_pages()


cdef class Lease:
    """The base of an output array. When the user drops the array, the block goes back to the recycler."""

    cdef Block block
    cdef Recycler recycler

    def __del__(self):
        if self.recycler.held + self.block.size <= self.recycler.limit:
            self.recycler.held += self.block.size
            self.recycler.spares.setdefault(self.block.size, []).append(self.block)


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
        spares = self.spares.get(size)
        if spares:
            block = spares.pop()
            self.held -= size
        else:
            block = Block(size)
        lease = Lease.__new__(Lease)
        lease.block, lease.recycler = block, self
        Py_INCREF(dtype)
        array = PyArray_NewFromDescr(
            cnp.ndarray, dtype, rank, sizes, NULL, lease.block.start, cnp.NPY_ARRAY_CARRAY, NULL
        )
        cnp.set_array_base(array, lease)
        return array

    cdef void keep_at_most(self, Int limit):
        """Call once a run has its outputs. Whatever it did not take is of a size that is no longer wanted."""
        self.limit = limit
        if self.held > limit // 2:
            self.spares.clear()
            self.held = 0
