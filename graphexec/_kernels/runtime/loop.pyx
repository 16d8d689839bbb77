"""Runs all the trips of a loop whose body is made of plans, without the GIL.

Each value of the body has a slot. Each plan is a stage, which binds its frame again when its inputs' shapes change.
Python is asked only for a plan that no trip has needed before. onnx/control_flow/loops.py wires the slots.
"""
cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset

from .frame cimport TENSORS, Frame, Program
from .kernel cimport Int
from .memory cimport Block
from .runner cimport Runner
from .system cimport nanoseconds

import numpy as np

from graphexec.errors import ShapeError

cnp.import_array()

cdef extern from "Python.h" nogil:
    void* PyList_GET_ITEM(list, Py_ssize_t)
    Py_ssize_t PyList_GET_SIZE(list)

cdef enum:
    MOST_AXES = 64  # NumPy's limit
    POLL_NANOSECONDS = 50_000_000
    LARGEST_FIRST_STACK = 16 << 20  # a count of trips that asks for more is often only a limit
    SMALLEST_GROWING_STACK = 64 << 10


cdef struct Tensor:  # dense
    char* data
    Int type  # NumPy's number for the dtype
    Int nbytes
    Int rank
    Int shape[MOST_AXES]


cdef struct Slot:
    Tensor tensor
    char* buffers[2]  # a trip writes to one, while a carried value may still lie in the other
    Int capacities[2]
    Int side


cdef struct Stack:  # of one scan output
    Tensor row  # `data` is where the first lies
    Int capacity  # in rows


class Unsuitable(Exception):
    """The loop has values that are no tensors of numbers, or plans that are not the CPU's."""


cdef inline void assign(Tensor* target, const Tensor* source) noexcept nogil:
    cdef Int axis
    target.data = source.data
    target.type = source.type
    target.nbytes = source.nbytes
    target.rank = source.rank
    for axis in range(source.rank):
        target.shape[axis] = source.shape[axis]


cdef object describe(Tensor* tensor, value, Int skipped_axes):
    """Point `tensor` at `value`, or at its first slice. The result owns the memory."""
    if not (cnp.PyArray_Check(value) or cnp.PyArray_IsAnyScalar(value)):
        raise Unsuitable
    cdef cnp.ndarray array = cnp.PyArray_FROM_OF(value, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_NOTSWAPPED)
    cdef Int axis
    if cnp.PyArray_ISOBJECT(array) or cnp.PyArray_ISFLEXIBLE(array):
        raise Unsuitable
    tensor.data = <char*>cnp.PyArray_DATA(array)
    tensor.type = cnp.PyArray_TYPE(array)
    tensor.nbytes = cnp.PyArray_ITEMSIZE(array)
    tensor.rank = cnp.PyArray_NDIM(array) - skipped_axes
    for axis in range(tensor.rank):
        tensor.shape[axis] = cnp.PyArray_DIM(array, skipped_axes + axis)
        tensor.nbytes *= tensor.shape[axis]
    return array


cdef object view(const Tensor* tensor):
    return cnp.PyArray_SimpleNewFromData(tensor.rank, <cnp.npy_intp*>tensor.shape, tensor.type, tensor.data)


cdef bint is_true(const Tensor* tensor) except -1 nogil:
    if tensor.type == cnp.NPY_BOOL and tensor.nbytes == 1:
        return tensor.data[0] != 0
    with gil:
        return bool(view(tensor))


cdef inline bint is_within(Int number, const Int* bounds) noexcept nogil:
    return bounds[0] <= number <= bounds[1]


@cython.final
cdef class StageFrame(Frame):
    cdef const Int[:, ::1] updates  # those of the plan's that the loop allows


@cython.final
cdef class Stage:
    """A segment, with a frame for each of its plans, so that trips can go from one to another."""

    cdef object segment, allowed_updates
    cdef const Int[::1] inputs, outputs  # slots
    cdef Int tensor_count  # of the inputs; the others are awaited
    cdef Int[::1] types, key
    cdef const Int[:, ::1] bounds  # as Segment.bounds gives them
    cdef bint is_bounded
    cdef list frames
    cdef void* frame  # the one that is bound

    def __init__(self, segment, inputs, outputs, allowed_updates):
        self.segment = segment
        self.inputs = np.array(inputs, np.int64)
        self.outputs = np.array(outputs, np.int64)
        self.allowed_updates = allowed_updates
        self.tensor_count = len(segment.tensors)
        self.types = np.zeros(len(inputs), np.int64)
        self.frames = []

    cdef int bind(self, Slot* slots) except -1 nogil:
        cdef Int index, length = self.write_key(slots) if self.is_bounded else -1
        if length < 0:
            return self.bind_in_python(slots)
        if (<Frame>self.frame).suits and length == (<Frame>self.frame).program.tape.key_length:
            if not memcmp((<Frame>self.frame).registers, &self.key[0], length * sizeof(Int)):
                return 0
        for index in range(PyList_GET_SIZE(self.frames)):  # in the order that PlanCache tries them
            self.frame = PyList_GET_ITEM(self.frames, index)
            if (<Frame>self.frame).rebind(&self.key[0], length):
                return 0
        return self.bind_in_python(slots)

    cdef Int write_key(self, const Slot* slots) noexcept nogil:
        """The length of the tape's key for these inputs, or -1 if they are not for the same runner as the last."""
        cdef Int index, axis, element, count, number, length = 0
        cdef Int* key = &self.key[0]
        cdef const Int* bounds = &self.bounds[0, 0]
        cdef const Tensor* tensor
        for index in range(self.inputs.shape[0]):
            tensor = &slots[self.inputs[index]].tensor
            if tensor.type != self.types[index]:
                return -1
            if index < self.tensor_count:
                key[length] = tensor.rank
                for axis in range(tensor.rank):
                    key[length + 1 + axis] = tensor.shape[axis]
                length += 1 + tensor.rank
                continue
            if not is_within(tensor.rank, bounds):
                return -1
            bounds += 2
            count = 1
            for axis in range(tensor.rank):
                if not is_within(tensor.shape[axis], bounds):
                    return -1
                bounds += 2
                count *= tensor.shape[axis]
            for element in range(count):
                number = (<Int*>tensor.data)[element] if tensor.nbytes > 4 * count else (<int32_t*>tensor.data)[element]
                if not is_within(number, bounds):
                    return -1
                if bounds[0] < bounds[1]:  # it arrives as the shape (0, abs(number))
                    key[length] = 2
                    key[length + 1] = 0
                    key[length + 2] = number if number >= 0 else -number
                    length += 3
                bounds += 2
        return length

    cdef int bind_in_python(self, Slot* slots) except -1 with gil:
        cdef Int index
        values = {name: view(&slots[self.inputs[index]].tensor) for index, name in enumerate(self.segment.inputs)}
        chosen, arrays, awaited = self.segment.choose(values)
        if not isinstance(chosen, Runner):
            raise Unsuitable
        cdef Runner runner = chosen
        shapes = [array.shape for array in runner.checked(arrays)]
        cdef Frame found = runner.plans.find(shapes, (<object>Frame(runner.threads)).bind)
        known = {(<Frame>frame).program: frame for frame in self.frames}
        programs = dict.fromkeys([*runner.programs, found.program])
        self.frames = [known.get(program) or self.new_frame(program, runner.threads) for program in programs]
        self.frame = PyList_GET_ITEM(self.frames, list(programs).index(found.program))
        (<Frame>self.frame).rebind(found.registers, found.program.tape.key_length)
        for index in range(self.inputs.shape[0]):
            self.types[index] = slots[self.inputs[index]].tensor.type
        for index, dtype in enumerate(found.program.output_dtypes):
            slots[self.outputs[index]].tensor.type = dtype.num
        bounds = self.segment.bounds(awaited)
        self.is_bounded = bounds is not None
        self.bounds = np.array(bounds or [(0, 0)], np.int64)
        self.key = np.empty((1 + MOST_AXES) * self.tensor_count + 3 * self.bounds.shape[0], np.int64)
        return 0

    cdef StageFrame new_frame(self, Program program, Int threads):
        cdef StageFrame frame = StageFrame(threads)
        frame.make_tables(program)
        frame.program = program
        updates = [update for update in program.plan.updates if tuple(update[:2]) in self.allowed_updates]
        frame.updates = np.array(updates, np.int64).reshape(-1, 3)
        return frame


@cython.final
cdef class Workspace:
    """What one caller needs to run a loop.

    The first slots are the body's parameters: the trip's number if it is counted, the carried values and the slices of
    the scanned ones. What it captures follows.
    """

    cdef list captures, stages, constants, buffers, stacked_arrays
    cdef const Int[::1] carried, stacked  # the slots of the body's results
    cdef const Int[:, ::1] copies  # rows of (source, target)
    cdef Int first_carried, first_scanned, first_captured
    cdef Block tables, arena
    cdef Slot* slots
    cdef Stack* stacks
    cdef Int trip

    def __init__(self, wiring):
        self.captures = wiring.captures
        self.stages = [Stage(*stage) for stage in wiring.stages]
        self.carried = np.array(wiring.carried, np.int64)
        self.stacked = np.array(wiring.stacked, np.int64)
        self.copies = np.array(wiring.copies, np.int64).reshape(-1, 2)
        self.first_carried = wiring.is_counted
        self.first_scanned = self.first_carried + len(wiring.carried)
        self.first_captured = wiring.parameters
        self.buffers = [None] * (2 * wiring.slots)
        self.arena = Block(0)
        self.tables = Block(wiring.slots * sizeof(Slot) + len(wiring.stacked) * sizeof(Stack))
        memset(self.tables.start, 0, self.tables.size)
        self.slots = <Slot*>self.tables.start
        self.stacks = <Stack*>(self.slots + <Int>wiring.slots)
        self.constants = [describe(&self.slots[<Int>slot].tensor, x, 0) for slot, x in wiring.constants.items()]
        if wiring.is_counted:
            describe(&self.slots[0].tensor, np.int64(0), 0)
            self.slots[0].tensor.data = <char*>&self.trip

    cdef tuple run(self, outer, Int trips, bint may_stop, carried, scanned):
        cdef Int index, place = self.first_carried
        cdef list owners = []
        for value in (*carried, *scanned, *[outer[name] for name in self.captures]):
            owners.append(describe(&self.slots[place].tensor, value, self.first_scanned <= place < self.first_captured))
            place += 1
        self.stacked_arrays = []
        with nogil:
            self.run_trips(trips, may_stop)
        stacks = self.stacked_arrays
        self.stacked_arrays = None
        for index in range(len(stacks)):
            if self.stacks[index].capacity > self.trip:
                stacks[index].resize((self.trip, *stacks[index].shape[1:]), refcheck=False)
        results = [
            cnp.PyArray_NewCopy(view(&self.slots[index].tensor), cnp.NPY_CORDER)
            for index in range(self.first_carried, self.first_scanned)
        ]
        return results, stacks

    cdef int run_trips(self, Int trips, bint may_stop) except -1 nogil:
        cdef Slot* slots = self.slots
        cdef Int index, next_poll = nanoseconds() + POLL_NANOSECONDS
        self.trip = 0
        while self.trip < trips and (not may_stop or is_true(&slots[self.first_carried].tensor)):
            for index in range(PyList_GET_SIZE(self.stages)):
                (<Stage>PyList_GET_ITEM(self.stages, index)).bind(slots)
                self.run_stage(<Stage>PyList_GET_ITEM(self.stages, index))
            for index in range(self.copies.shape[0]):
                self.copy(&slots[self.copies[index, 0]].tensor, self.copies[index, 1])
            for index in range(self.stacked.shape[0]):
                self.push(index, &slots[self.stacked[index]].tensor, trips)
            for index in range(self.carried.shape[0]):
                assign(&slots[self.first_carried + index].tensor, &slots[self.carried[index]].tensor)
            for index in range(self.first_scanned, self.first_captured):
                slots[index].tensor.data += slots[index].tensor.nbytes
            self.trip += 1
            if nanoseconds() > next_poll:
                with gil:
                    PyErr_CheckSignals()
                next_poll = nanoseconds() + POLL_NANOSECONDS
        return 0

    cdef int run_stage(self, Stage stage) except -1 nogil:
        self.shape_outputs(stage, <Frame>stage.frame)
        self.place_outputs(stage, <StageFrame>stage.frame)
        return self.run_frame(stage, <StageFrame>stage.frame)

    cdef void shape_outputs(self, Stage stage, Frame frame) noexcept nogil:
        cdef const Int* entry = &frame.program.output_registers[0]
        cdef Tensor* tensor
        cdef Int index, axis
        for index in range(stage.outputs.shape[0]):
            tensor = &self.slots[stage.outputs[index]].tensor
            tensor.data = NULL
            tensor.rank = entry[0]
            tensor.nbytes = frame.registers[entry[1]]
            for axis in range(tensor.rank):
                tensor.shape[axis] = frame.registers[entry[2 + axis]]
            entry += 2 + tensor.rank

    cdef int place_outputs(self, Stage stage, StageFrame frame) except -1 nogil:
        """A carried value is updated where it lies, if that is in a buffer with room for the result."""
        cdef Slot* slot
        cdef Int index
        for index in range(frame.updates.shape[0]):
            slot = self.slots + stage.outputs[frame.updates[index, 1]]
            if self.slots[stage.inputs[frame.updates[index, 0]]].tensor.data == slot.buffers[slot.side]:
                if slot.tensor.nbytes <= slot.capacities[slot.side]:
                    slot.tensor.data = slot.buffers[slot.side]
        for index in range(stage.outputs.shape[0]):
            if not self.slots[stage.outputs[index]].tensor.data:
                self.place(stage.outputs[index])
        return 0

    cdef int run_frame(self, Stage stage, StageFrame frame) except -1 nogil:
        cdef Int* addresses = frame.bases + <Int>TENSORS
        cdef Int index, step
        for index in range(stage.tensor_count):
            addresses[index] = <Int>self.slots[stage.inputs[index]].tensor.data
        addresses += frame.program.tensor_count - stage.outputs.shape[0]
        for index in range(stage.outputs.shape[0]):
            addresses[index] = <Int>self.slots[stage.outputs[index]].tensor.data
        if frame.arena_bytes > self.arena.size:
            with gil:
                self.arena = Block(0)
                self.arena = Block(frame.arena_bytes + frame.arena_bytes // 4)
        for index in range(frame.updates.shape[0]):
            step = frame.updates[index, 2]
            if step >= 0:  # a step with a negative count runs no tasks
                frame.launches[step].tasks = max(frame.launches[step].tasks, -frame.launches[step].tasks)
                if frame.bases[TENSORS + frame.updates[index, 0]] == addresses[frame.updates[index, 1]]:
                    frame.launches[step].tasks *= -1
        return frame.run(self.arena.start, NULL)

    cdef int place(self, Int number) except -1 nogil:
        """Give a slot's tensor the buffer that the last trip did not write."""
        cdef Slot* slot = self.slots + number
        slot.side = 1 - slot.side
        if slot.tensor.nbytes > slot.capacities[slot.side] or not slot.buffers[slot.side]:
            self.grow(number)
        slot.tensor.data = slot.buffers[slot.side]
        return 0

    cdef int grow(self, Int number) except -1 with gil:
        cdef Slot* slot = self.slots + number
        cdef Int room = slot.tensor.nbytes // 2 if slot.buffers[slot.side] else 1  # what grew once will grow again
        self.buffers[2 * number + slot.side] = None
        cdef Block block = Block(slot.tensor.nbytes + room)
        self.buffers[2 * number + slot.side] = block
        slot.buffers[slot.side] = block.start
        slot.capacities[slot.side] = block.size
        return 0

    cdef int copy(self, const Tensor* source, Int target) except -1 nogil:
        assign(&self.slots[target].tensor, source)
        self.place(target)
        memcpy(self.slots[target].tensor.data, source.data, source.nbytes)
        return 0

    cdef int push(self, Int index, const Tensor* row, Int trips) except -1 nogil:
        cdef Stack* stack = self.stacks + index
        if self.trip == 0:
            self.begin_stack(stack, row, trips)
        elif row.type != stack.row.type or memcmp(&row.rank, &stack.row.rank, (1 + row.rank) * sizeof(Int)):
            self.refuse(index, row)
        elif self.trip == stack.capacity:
            self.grow_stack(index, trips)
        memcpy(stack.row.data + self.trip * row.nbytes, row.data, row.nbytes)
        return 0

    cdef int begin_stack(self, Stack* stack, const Tensor* row, Int trips) except -1 with gil:
        cdef cnp.npy_intp shape[1 + MOST_AXES]
        cdef Int axis, nbytes = max(row.nbytes, 1)
        assign(&stack.row, row)
        stack.capacity = trips if trips <= LARGEST_FIRST_STACK // nbytes else 1 + SMALLEST_GROWING_STACK // nbytes
        shape[0] = stack.capacity
        for axis in range(row.rank):
            shape[1 + axis] = row.shape[axis]
        array = cnp.PyArray_EMPTY(1 + row.rank, shape, row.type, False)
        self.stacked_arrays.append(array)
        stack.row.data = <char*>cnp.PyArray_DATA(array)
        return 0

    cdef int grow_stack(self, Int index, Int trips) except -1 with gil:
        cdef Stack* stack = self.stacks + index
        array = self.stacked_arrays[index]
        stack.capacity = min(2 * stack.capacity, trips)
        array.resize((stack.capacity, *array.shape[1:]), refcheck=False)
        stack.row.data = <char*>cnp.PyArray_DATA(array)
        return 0

    cdef int refuse(self, Int index, const Tensor* row) except -1 with gil:
        first, last = view(&self.stacks[index].row), view(row)
        raise ShapeError(
            f"scan output {index} is {first.dtype} of shape {first.shape} on the first trip, "
            f"but {last.dtype} of shape {last.shape} on trip {self.trip}"
        )


cdef class NativeTrips:
    """Called as loops.Trips is. It leaves its arguments as they were, so after `Unsuitable` Python can begin again."""

    cdef object wiring
    cdef list idle

    def __init__(self, wiring):
        self.wiring = wiring
        self.idle = []

    def __call__(self, outer, Int trips, bint may_stop, carried, scanned):
        cdef Workspace workspace
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self.wiring)
        results = workspace.run(outer, trips, may_stop, carried, scanned)
        self.idle.append(workspace)  # one that has failed is dropped, with the faults in its frames
        return results
