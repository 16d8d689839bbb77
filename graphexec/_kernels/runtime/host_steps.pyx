"""The loop over the steps of a model that is not one plan. In Python it would cost more than a small model does.

A step is a function from the dict of values so far to its results. onnx/control_flow decides what the steps are.
"""
cimport numpy as cnp

from graphexec.errors import ModelError

cnp.import_array()


cdef class Apply:
    """A step that calls `function` with the values of these names, or None for "". `fail` takes any of `errors`."""

    cdef object function, errors, fail
    cdef list names

    def __init__(self, function, list names, errors, fail):
        self.function = function
        self.names = names
        self.errors = errors
        self.fail = fail

    def __call__(self, dict values):
        try:
            results = self.function(*[values[name] if name else None for name in self.names])
        except self.errors as error:
            self.fail(error)
        return results if type(results) is tuple else (results,)


cdef class Execute:
    """A step that runs one runner, which `make` gives for the first call's arrays."""

    cdef object make
    cdef object made  # a list, which threads may fill at once; an attribute is not safe to replace without the GIL
    cdef list names

    def __init__(self, make, list names):
        self.make = make
        self.made = []
        self.names = names

    def __call__(self, dict values):
        cdef list arrays = [values[name] for name in self.names]
        if not self.made:
            self.made.append(self.make(arrays).execute)
        return self.made[0](arrays)


cdef class Schedule:
    """`steps` has for each step its function, the names of its results, and those of the values that die with it."""

    cdef dict constants
    cdef list parameters, captures, steps, outputs

    def __init__(self, dict constants, parameters, captures, steps, outputs):
        self.constants = constants
        self.parameters = list(parameters)
        self.captures = list(captures)
        self.steps = list(steps)
        self.outputs = list(outputs)

    def __call__(self, outer, *arguments):
        """The results may share memory with the arguments, with constants and with each other."""
        return self.run(outer, arguments)

    cdef list run(self, outer, arguments):
        cdef dict values = self.constants.copy()
        cdef list outputs, dead
        cdef Py_ssize_t index
        if len(arguments) != len(self.parameters):
            raise ModelError(f"a subgraph of {len(self.parameters)} inputs is given {len(arguments)}")
        for index in range(len(self.parameters)):
            values[self.parameters[index]] = arguments[index]
        for name in self.captures:
            values[name] = outer[name]
        for step, outputs, dead in self.steps:
            results = step(values)
            for index in range(min(len(outputs), len(results))):
                values[outputs[index]] = results[index]
            results = None
            for name in dead:
                del values[name]
        return [values[name] for name in self.outputs]


cdef class ScheduleRunner:
    """Stands in for the native runner. A subclass has the slow paths: `ordered`, `checked` and `copied`.

    `tensors` has the TensorInfo of each input, or None if it is no tensor. `shared` are the places of the outputs that
    may not be new.
    """

    cdef Schedule schedule
    cdef list names, tensors, shared

    def __init__(self, Schedule schedule, list tensors, list shared):
        self.schedule = schedule
        self.names = schedule.parameters
        self.tensors = tensors
        self.shared = shared

    def run(self, feeds):
        cdef list inputs = None, outputs
        cdef Py_ssize_t index
        if type(feeds) is dict and len(<dict>feeds) == len(self.names):
            try:
                inputs = [(<dict>feeds)[name] for name in self.names]
            except KeyError:
                pass
        outputs = self.execute(self.ordered(feeds) if inputs is None else inputs)
        return {self.schedule.outputs[index]: outputs[index] for index in range(len(outputs))}

    cpdef list execute(self, inputs):
        cdef list results, values = list(inputs)
        cdef Py_ssize_t index
        for index in range(min(len(values), len(self.tensors))):
            if not is_as_declared(values[index], self.tensors[index]):
                values[index] = self.checked(index, values[index])
        results = self.schedule.run(None, values)
        for index in self.shared:
            results[index] = self.copied(results[index])
        return results


cdef bint is_as_declared(value, info) except -1:
    cdef Py_ssize_t axis
    if info is None or not cnp.PyArray_CheckExact(value):
        return False
    _, dtype, shape = info
    if (<cnp.ndarray>value).descr is not dtype and value.dtype != dtype:  # one that has been through pickle is a copy
        return False
    if shape is not None and len(shape) != cnp.PyArray_NDIM(value):
        return False
    for axis, length in enumerate(shape or ()):
        if type(length) is int and length != cnp.PyArray_DIM(value, axis):
            return False
    return not cnp.PyArray_ISOBJECT(value) or all([type(text) is str for text in value.flat])
