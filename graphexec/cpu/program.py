"""Links a plan into a program that one native call runs."""

import ctypes
import functools
import math
from collections.abc import Sequence

import numpy as np

from graphexec._kernels import kernel_address
from graphexec._kernels.elementwise.operations import OPERATIONS
from graphexec._kernels.runtime.frame import Program
from graphexec.ir.dtypes import Array
from graphexec.plan.plan import Place, Plan


def link(plan: Plan) -> Program:
    steps = [
        (0 if index in plan.host_steps else kernel_address(step.kernel), start, 1 + step.beside)
        for index, (step, start) in enumerate(zip(plan.steps, plan.starts, strict=True))
    ]
    outputs = [n for output in plan.outputs for n in (len(output.shape), output.nbytes, *output.shape)]
    return Program(
        plan,
        plan.linked_tape(OPERATIONS.__getitem__, lambda weight: weight.__array_interface__["data"][0]),
        np.array(steps, np.int64).reshape(-1, 3),
        np.array([*outputs, 0], np.int64),
        functools.partial(_run_on_host, plan),
    )


def _run_on_host(plan: Plan, step: int, registers: Sequence[int], bases: Sequence[int]) -> None:
    def array_at(place: Place) -> Array:
        address = bases[place.base] + registers[place.weight] + registers[place.offset]
        shape = [registers[length] for length in place.shape]
        memory = (ctypes.c_char * (math.prod(shape) * place.dtype.itemsize)).from_address(address)
        return np.ndarray(shape, place.dtype, memoryview(memory))

    _, _, inputs, outputs = plan.host_steps[step]
    for place, result in zip(outputs, plan.evaluate(step, registers, [*map(array_at, inputs)]), strict=True):
        array_at(place)[...] = result
