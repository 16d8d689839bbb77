"""A primitive's call, where every argument is exactly as described. Python is asked for the rest, and for errors."""
cimport numpy as cnp

from .kernel cimport Int

import numpy as np

from graphexec._kernels.runtime.dlpack import from_dlpack

cnp.import_array()


cdef class Slot:
    """An input or output of the graph, and the place among a call's arguments that it comes from."""

    cdef readonly Int place
    cdef readonly object name, desc
    cdef object dtype
    cdef tuple order, inverse  # the logical axes from outermost to innermost, and the way back; None if row-major
    cdef bint is_blocked, takes_scalars
    cdef Int[::1] sizes  # the rank, then each size, or -1 if it varies

    def __init__(self, name, place, desc, sizes, is_written):
        self.name, self.place, self.desc, self.dtype, self.sizes = name, place, desc, desc.dtype, sizes
        if not desc.layout.is_row_major:
            self.order = desc.layout.order
            self.inverse = tuple([self.order.index(axis) for axis in range(len(self.order))])
        self.is_blocked, self.takes_scalars = bool(desc.layout.blocks), not (desc.shape or is_written)

    cdef bint holds(self, number):
        """Whether the dtype plainly has room for a scalar."""
        if type(number) is int:
            return 0 <= number < 256 if self.dtype.kind == "u" else -128 <= number < 128
        return type(number) is self.dtype.type or (type(number) is float and self.dtype.kind == "f")

    cdef object storage(self, value):
        """None unless `value` can be used as it lies."""
        cdef Int axis
        if self.takes_scalars and self.holds(value):
            value = np.array(value, self.dtype)
        elif not cnp.PyArray_Check(value) and hasattr(value, "__dlpack__"):
            try:
                value = from_dlpack(value)
            except (BufferError, RuntimeError, TypeError):
                return None
        if cnp.PyArray_CheckExact(value):
            if self.is_blocked or cnp.PyArray_NDIM(value) != self.sizes[0]:
                return None
            for axis in range(self.sizes[0]):
                if self.sizes[1 + axis] >= 0 and self.sizes[1 + axis] != cnp.PyArray_DIM(value, axis):
                    return None
            array = value if self.order is None else value.transpose(self.order)
        elif (desc := getattr(value, "desc", None)) is self.desc or (desc is not None and desc == self.desc):
            array = value.storage
            if not cnp.PyArray_Check(array):
                return None
        else:
            return None
        return array if (<cnp.ndarray>array).descr is self.dtype and cnp.PyArray_ISCARRAY_RO(array) else None

    cpdef object logical(self, storage):
        """A new output as the caller sees it: an array of its logical shape, or a memory if the layout has blocks."""
        if self.is_blocked:
            return self.desc.around(storage)
        return storage if self.order is None else storage.transpose(self.inverse)


cdef inline bint overlap(a, b):
    cdef char* first = <char*>cnp.PyArray_DATA(a)
    cdef char* second = <char*>cnp.PyArray_DATA(b)
    return first < second + cnp.PyArray_NBYTES(b) and second < first + cnp.PyArray_NBYTES(a)


cdef class Call:
    """A subclass has the slow paths: `call_with_checks` and `runs_in_place`."""

    cdef readonly dict places
    cdef readonly frozenset unused  # names that are passed over
    cdef readonly tuple input_slots, output_slots
    cdef object execute

    def __init__(self, places, unused, input_slots, output_slots, execute):
        self.unused = unused
        self.places, self.input_slots, self.output_slots, self.execute = places, input_slots, output_slots, execute

    def __call__(self, *positional, scratchpad=None, **named):
        cdef list values = self.placed(positional, named), inputs = None, outputs = None, results
        cdef Slot slot
        cdef Int index
        if values is not None:
            inputs = stored(self.input_slots, values)
        if inputs is None:
            return self.call_with_checks(positional, named, scratchpad)
        results = [values[slot.place] for slot in self.output_slots]
        if scratchpad is None and all([result is None for result in results]):
            results = self.execute(inputs, None, None)
            for index, slot in enumerate(self.output_slots):
                results[index] = slot.logical(results[index])
        else:
            outputs = stored(self.output_slots, values)
            if outputs is None or not self.are_apart(inputs, outputs, scratchpad):
                return self.call_with_checks(positional, named, scratchpad)
            self.execute(inputs, outputs, scratchpad)
        return results[0] if len(results) == 1 else tuple(results)

    cdef list placed(self, tuple positional, dict named):
        cdef list values = [None] * len(self.places)
        cdef Int index
        if len(positional) > len(values):
            return None
        for index in range(len(positional)):
            values[index] = positional[index]
        for name, value in named.items():
            place = self.places.get(name)
            if place is None and name in self.unused:
                continue
            if place is None or place < len(positional):
                return None
            values[<Int>place] = value
        return values

    cdef bint are_apart(self, list inputs, list outputs, scratchpad) except -1:
        """Whether nothing that is written overlaps anything else, except for an input that may be overwritten."""
        cdef list written = outputs
        cdef Int index, place
        if scratchpad is not None:
            if not (cnp.PyArray_Check(scratchpad) and cnp.PyArray_ISCARRAY(scratchpad)):
                return False
            written = [*outputs, scratchpad]
        for place, array in enumerate(written):
            for index in range(place):
                if overlap(array, written[index]):
                    return False
            for index in range(len(inputs)):
                if overlap(array, inputs[index]):
                    if place or not coincide(array, inputs[index]) or not self.runs_in_place(index, inputs):
                        return False
        return True


cdef bint coincide(cnp.ndarray a, cnp.ndarray b):
    """Whether two C-contiguous arrays are the same elements."""
    return cnp.PyArray_DATA(a) == cnp.PyArray_DATA(b) and cnp.PyArray_SAMESHAPE(a, b) and (
        cnp.PyArray_ITEMSIZE(a) == cnp.PyArray_ITEMSIZE(b)
    )


cdef list stored(tuple slots, list values):
    cdef list arrays = []
    cdef Slot slot
    for slot in slots:
        array = slot.storage(values[slot.place])
        if array is None:
            return None
        arrays.append(array)
    return arrays
