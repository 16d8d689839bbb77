"""A whole call: check the inputs, find a plan and a frame, make the outputs, run. Python is asked only for the rest."""
cimport numpy as cnp

from .frame cimport TENSORS
from .kernel cimport CACHE_LINE, round_up

from graphexec.errors import ArgumentError, ShapeError

cnp.import_array()

cdef enum:
    MOST_AXES = 64  # NumPy's limit


cdef inline bint is_plain(array, dtype):
    """A dtype that has been through pickle is a copy, so identity is only the quick test."""
    return cnp.PyArray_CheckExact(array) and cnp.PyArray_ISCARRAY_RO(array) and (
        (<cnp.ndarray>array).descr is dtype or (<cnp.ndarray>array).descr == dtype
    )


cdef class Runner:
    """Runs one choice of outputs of one model. Each concurrent caller takes a frame from its list.

    `front` has the slow paths, `ordered(feeds)` and `converted(index, value)`. `plans` is a PlanCache.
    """

    def __init__(self, input_names, input_dtypes, output_names, front, plans, threads):
        self.input_names, self.input_dtypes, self.output_names = input_names, input_dtypes, output_names
        self.front = front
        self.plans = plans
        self.threads = threads
        self.frames = []
        self.recycler = Recycler()

    @property
    def programs(self):
        return self.plans.programs

    def __del__(self):
        self.recycler.keep_at_most(0)

    def run(self, feeds):
        """New arrays by name, for arrays by name."""
        cdef Int index
        cdef list inputs = None, outputs
        if type(feeds) is dict and len(<dict>feeds) == len(self.input_names):
            try:
                inputs = [(<dict>feeds)[name] for name in self.input_names]
            except KeyError:
                pass
        outputs = self.execute(self.front.ordered(feeds) if inputs is None else inputs)
        return {self.output_names[index]: outputs[index] for index in range(len(outputs))}

    cpdef list execute(self, inputs, into=None, scratchpad=None, times=None):
        """The outputs in order, for the inputs in order.

        into: C-contiguous arrays to write the outputs to. The caller rules out overlap.
        scratchpad: a C-contiguous array of at least `scratchpad_bytes`, to use as the arena
        times: an int64 array that receives each step's nanoseconds
        """
        cdef list arrays = self.checked(inputs), outputs
        cdef Frame frame = self.frame_for(arrays, waits=False)
        cdef Int index, count = len(arrays)
        cdef char* arena
        cdef Int* nanoseconds = NULL
        try:
            if scratchpad is None:
                arena = frame.own_arena()
            else:
                arena = <char*>writable(scratchpad, frame.arena_bytes + CACHE_LINE, "scratchpad")
                arena = <char*>round_up(<Int>arena, CACHE_LINE)
            outputs = self.new_outputs(frame) if into is None else self.given_outputs(frame, into)
            for index in range(count):
                frame.bases[TENSORS + index] = <Int>cnp.PyArray_DATA(arrays[index])
            for index in range(len(outputs)):
                frame.bases[TENSORS + count + index] = <Int>cnp.PyArray_DATA(outputs[index])
            if times is not None:
                nanoseconds = <Int*>writable(times, 8 * frame.program.steps.shape[0], "times")
            with nogil:
                frame.run(arena, nanoseconds)
        finally:
            self.frames.append(frame)
        return outputs

    def prepare(self, inputs):
        """The best program for these inputs, and the bytes of scratchpad that it needs for them."""
        cdef Frame frame = self.frame_for(self.checked(inputs), waits=True)
        self.frames.append(frame)
        return frame.program, frame.arena_bytes + CACHE_LINE

    cdef list checked(self, inputs):
        cdef list arrays = list(inputs)
        cdef Int index
        if len(arrays) != len(self.input_dtypes):
            raise ArgumentError(f"expected {len(self.input_dtypes)} inputs, got {len(arrays)}")
        for index in range(len(arrays)):
            if not is_plain(arrays[index], self.input_dtypes[index]):
                arrays[index] = self.front.converted(index, arrays[index])
        return arrays

    cdef Frame frame_for(self, list arrays, bint waits):
        cdef Frame frame
        try:
            frame = self.frames.pop()
        except IndexError:
            frame = Frame(self.threads)
        if frame.holds(arrays):
            return frame
        try:
            return self.plans.find([array.shape for array in arrays], (<object>frame).bind, waits)
        except BaseException:
            self.frames.append(frame)
            raise

    cdef list new_outputs(self, Frame frame):
        cdef Int shape[MOST_AXES]
        cdef const Int* entry = &frame.program.output_registers[0]
        cdef Int axis, total = 0
        cdef list outputs = []
        for dtype in frame.program.output_dtypes:
            for axis in range(entry[0]):
                shape[axis] = frame.registers[entry[2 + axis]]
            outputs.append(self.recycler.array(dtype, entry[0], shape, frame.registers[entry[1]]))
            total += frame.registers[entry[1]]
            entry += 2 + entry[0]
        self.recycler.keep_at_most(2 * total + total // 4)  # a caller often drops one run's outputs after the next
        return outputs

    cdef list given_outputs(self, Frame frame, into):
        cdef const Int* entry = &frame.program.output_registers[0]
        cdef list outputs = list(into)
        cdef Int index, axis
        cdef bint fits
        if len(outputs) != len(self.output_names):
            raise ArgumentError(f"expected {len(self.output_names)} outputs, got {len(outputs)}")
        for index in range(len(outputs)):
            name, dtype, array = self.output_names[index], frame.program.output_dtypes[index], outputs[index]
            writable(array, 0, name)
            fits = cnp.PyArray_NDIM(array) == entry[0] and (is_plain(array, dtype) or array.dtype == dtype)
            for axis in range(entry[0]):
                fits = fits and cnp.PyArray_DIM(array, axis) == frame.registers[entry[2 + axis]]
            if not fits:
                shape = tuple([frame.registers[entry[2 + axis]] for axis in range(entry[0])])
                raise ShapeError(
                    f'output "{name}": expected {dtype} of shape {shape}, got {array.dtype} of shape {array.shape}'
                )
            entry += 2 + entry[0]
        return outputs


cdef void* writable(array, Int size, name) except? NULL:
    if not (cnp.PyArray_Check(array) and cnp.PyArray_ISCARRAY(array)):
        raise ArgumentError(f'"{name}": expected a writable, aligned, C-contiguous array')
    if size and cnp.PyArray_NBYTES(array) < size:
        raise ArgumentError(f'"{name}": expected at least {size} bytes, got {array.nbytes}')
    return cnp.PyArray_DATA(array)
