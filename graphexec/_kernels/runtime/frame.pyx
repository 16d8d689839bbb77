"""A program is read-only. A frame is what one caller needs to run it: argument structs, launches and an arena."""
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcpy, memset

from .kernel cimport CACHE_LINE, Fault, Prepare, round_up
from .processor cimport enter_float_mode, float_mode
from .system cimport nanoseconds
from .thread_pool cimport leave_pool, run_phase

import threading

from graphexec.system import register_at_fork

cnp.import_array()

cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()

cdef enum:
    # After a worker's scratch. Zen 5 fetches up to 64 KB past a strided walk, and would take the next worker's lines.
    SCRATCH_GAP = 128 << 10

cdef size_t main_thread = threading.main_thread().ident


def _adopt_forking_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


register_at_fork(after_in_child=_adopt_forking_thread)


cdef class Program:
    """A plan (plan/plan.py) that has been linked for the CPU.

    steps: rows of (the kernel's `prepare`, or 0 for a step in NumPy; the first word of its struct; the length of
        the phase that it begins)
    output_registers: for each output, its rank and then the registers of its bytes and its sizes
    host: runs a step in NumPy, given its number, the registers and the bases
    """

    def __init__(self, plan, tape, steps, output_registers, host):
        self.plan = plan
        self.tape = tape
        self.steps = steps
        self.output_registers = output_registers
        self.host = host
        self.words = plan.words
        moves = plan.patches[:, 2] >= Base.ARENA
        self.size_patches, self.address_patches = plan.patches[~moves], plan.patches[moves]
        self.output_dtypes = tuple([output.dtype for output in plan.outputs])
        self.arena_register = plan.arena
        self.misfit_register = plan.misfit
        self.tensor_count = plan.inputs + len(plan.outputs)


cdef inline void patch(Int* words, const Int* rows, Int count, const Int* registers, const Int* bases) noexcept nogil:
    cdef Int row, word
    for row in range(count):
        word = registers[rows[3 * row + 1]] + bases[rows[3 * row + 2]]
        if words[rows[3 * row]] != word:  # a store would take the line from the other cores
            words[rows[3 * row]] = word


cdef inline Int first_fault(const Launch* launches, Int first, Int end) noexcept nogil:
    cdef Int step
    for step in range(first, end):
        if launches[step].fault.raised:
            return step
    return -1


cdef bint is_interrupted(void* frame) noexcept nogil:
    cdef Int kernels_mode = float_mode()
    enter_float_mode((<Frame>frame).callers_mode)  # handlers are the user's code
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            (<Frame>frame).error = error
            return True
    enter_float_mode(kernels_mode)
    return False


cdef class Frame:
    def __cinit__(self, Int threads):
        self.threads = threads
        self.tables = self.arena = Block(0)

    cdef bint holds(self, list arrays) noexcept:
        """Whether the frame is ready for inputs of these shapes."""
        cdef const Int* key = self.registers
        cdef Int axis
        if self.program is None or not self.suits:  # a better plan may have come
            return False
        for array in arrays:
            if key[0] != cnp.PyArray_NDIM(array):
                return False
            for axis in range(key[0]):
                if key[1 + axis] != cnp.PyArray_DIM(array, axis):
                    return False
            key += 1 + key[0]
        return True

    cpdef Frame bind(self, Program program, shapes):
        """This frame, ready to run `program` on inputs of these shapes; or None if they fail its guards."""
        self.program = None
        self.make_tables(program)
        if not program.tape.run(shapes, self.registers):
            return None
        self.prepare_steps(program)
        self.program = program
        return self

    cdef bint rebind(self, const Int* key, Int length) except -1 nogil:
        """Bind the same program to the shapes in a tape's key. False if they fail its guards, or it suits others."""
        self.suits = False
        if self.program.tape.run_on_key(key, length, self.registers):
            self.prepare_steps(self.program)
        return self.suits

    cdef void make_tables(self, Program program) except *:
        cdef Int steps = program.steps.shape[0], words = program.words.shape[0]
        cdef Int registers = program.tape.initial.shape[0], bases = TENSORS + program.tensor_count
        cdef Int size = (registers + words + bases) * sizeof(Int) + steps * sizeof(Launch)
        if size > self.tables.size:
            self.tables = Block(size)
        self.registers = <Int*>self.tables.start
        self.words = self.registers + registers
        self.bases = self.words + words
        self.launches = <Launch*>(self.bases + bases)

    cdef void prepare_steps(self, Program program) noexcept nogil:
        cdef Int step, gap, steps = program.steps.shape[0]
        cdef Launch* launch
        memcpy(self.words, &program.words[0], program.words.shape[0] * sizeof(Int))
        self.bases[<int>NUMBER], self.bases[<int>ARGUMENTS] = 0, <Int>self.words
        patch(self.words, &program.size_patches[0, 0], program.size_patches.shape[0], self.registers, self.bases)
        memset(self.launches, 0, steps * sizeof(Launch))
        self.scratch_stride = 0
        for step in range(steps):
            launch = self.launches + step
            launch.threads, launch.arguments = self.threads, self.words + program.steps[step, 1]
            if program.steps[step, 0]:
                (<Prepare>program.steps[step, 0])(<void*>launch.arguments, launch)
            gap = SCRATCH_GAP if launch.scratch and min(launch.tasks, self.threads) > 1 else 0
            self.scratch_stride = max(self.scratch_stride, round_up(launch.scratch + gap, CACHE_LINE))
        for step in range(steps - 1, 0, -1):
            launch = self.launches + step
            self.launches[step - 1].next_with_weights = launch if launch.weights.count else launch.next_with_weights
        self.arena_bytes = self.registers[program.arena_register] + self.threads * self.scratch_stride
        self.suits = self.registers[program.misfit_register] <= 0

    cdef char* own_arena(self) except? NULL:
        cdef Int room = self.arena_bytes // 4 if self.arena.size else 0  # sizes that grew once will grow again
        if self.arena_bytes > self.arena.size:
            self.arena = Block(0)
            self.arena = Block(self.arena_bytes + room)
        return self.arena.start

    cdef int run(self, char* arena, Int* times) except -1 nogil:
        """Run every step. The caller has put the addresses of the inputs and outputs in `bases`."""
        cdef Caller caller
        cdef Int step, patches = self.program.address_patches.shape[0]
        self.bases[<int>ARENA] = <Int>arena
        patch(self.words, &self.program.address_patches[0, 0], patches, self.registers, self.bases)
        memset(&caller, 0, sizeof(caller))
        caller.threads, caller.context = self.threads, <void*>self
        # Only the main thread gets signals. Any other that asked for the GIL at exit would be ended, mid-step.
        if PyThread_get_thread_ident() == main_thread:
            caller.should_stop = is_interrupted
        caller.scratch = arena + self.registers[self.program.arena_register]
        caller.scratch_stride = self.scratch_stride
        step = self.run_steps(&caller, times)
        return self.fail(step) if step >= 0 or caller.stopped else 0

    cdef int fail(self, Int step) except -1 with gil:
        cdef Program program = self.program
        cdef Fault fault
        self.program = None  # binding it again clears the faults
        if self.error is not None:
            error, self.error = self.error, None
            raise error
        fault = self.launches[step].fault
        raise program.plan.bad_index(step, fault.index, fault.length)

    cdef Int run_steps(self, Caller* caller, Int* times) noexcept nogil:
        """Returns the step that reported a fault, or -1. Steps that are timed run one at a time."""
        cdef Int step = 0, faulty = -1, count
        self.callers_mode = float_mode()
        while step < self.program.steps.shape[0] and faulty < 0 and not caller.stopped:
            count = 1 if times else self.program.steps[step, 2]
            if times:
                times[step] = nanoseconds()
            if self.program.steps[step, 0]:
                run_phase(caller, self.launches + step, count)
            else:
                leave_pool(caller)
                enter_float_mode(self.callers_mode)
                with gil:
                    caller.stopped = not self.run_on_host(step)
            if times:
                times[step] = nanoseconds() - times[step]
            faulty, step = first_fault(self.launches, step, step + count), step + count
        leave_pool(caller)
        enter_float_mode(self.callers_mode)
        return faulty

    cdef bint run_on_host(self, Int step) noexcept:
        cdef Int registers = self.program.tape.initial.shape[0], bases = TENSORS + self.program.tensor_count
        try:
            self.program.host(step, <Int[:registers]>self.registers, <Int[:bases]>self.bases)
        except BaseException as error:
            self.error = error
            return False
        return True
