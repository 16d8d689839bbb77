"""Assembles steps into a program that one native call runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec._kernels import kernel_address
from graphexec._kernels.runtime.frame import Program
from graphexec._kernels.runtime.runner import Runner
from graphexec.cpu.arguments import ArgumentWriter
from graphexec.ir.dtypes import UINT8, Array, TensorType
from graphexec.ir.graph import Graph
from graphexec.plan.arguments import HostCall, Struct
from graphexec.plan.host import Host, sizes_in
from graphexec.plan.lowering import Step
from graphexec.plan.memory import place
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor


class CpuHost(Host):
    def run(self, index: int, address: int) -> None:
        """Run a step in NumPy on the frame's words at `address`."""
        call = self.call(index)
        words = iter((ctypes.c_int64 * len(_host_words(call))).from_address(address))
        sizes = {size: next(words) for size in sizes_in(call.op)}
        inputs, outputs = ([_array_at(tensor, words) for tensor in side] for side in (call.inputs, call.outputs))
        results = self.evaluate(index, sizes, inputs)
        for output, result in zip(outputs, results, strict=True):
            output[...] = result


def _host_words(call: HostCall) -> list[Any]:
    tensors = (*call.inputs, *call.outputs)
    return [*sizes_in(call.op), *(word for tensor in tensors for word in (tensor, *tensor.shape))]


def _array_at(tensor: Tensor, words: Any) -> Array:
    address, shape = next(words), [next(words) for _ in tensor.shape]
    memory = (ctypes.c_char * (math.prod(shape) * tensor.dtype.itemsize)).from_address(address)
    return np.ndarray(shape, tensor.dtype, memoryview(memory))


def assemble(
    steps: list[Step], tape: TapeWriter, inputs: int, outputs: Sequence[TensorType], reuse: bool = True
) -> Program:
    phases = (steps[index : index + 1 + step.beside] for index, step in enumerate(steps))
    arena = place([[buffer for step in phase for buffer in step.buffers] for phase in phases], tape, reuse)
    writer = ArgumentWriter(tape, arena, inputs)
    rows = [
        (0, writer.append("Int", _host_words(step.arguments)), 1)
        if isinstance(step.arguments, HostCall)
        else (kernel_address(step.kernel), writer.append(step.kernel, [step.arguments]), 1 + step.beside)
        for step in steps
    ]
    registers = [n for t in outputs for n in (len(t.shape), *map(tape.register, (t.nbytes, *t.shape)))]
    return Program(
        tape.finish(),
        np.array(writer.words, np.int64),
        np.array(writer.patches, np.int64).reshape(-1, 3),
        np.array(rows, np.int64).reshape(-1, 3),
        tuple(type_.dtype for type_ in outputs),
        np.array([*registers, 0], np.int64),
        arena.size,
        inputs,
        CpuHost(steps, arena),
    )


def run_now(arguments: Struct, threads: int) -> None:
    """Run one kernel at once, on tensors from `borrowed`. This is how weights are packed."""
    step = Step(arguments, Graph().constant(0).node, arguments.kernel, (), [])
    runner = Runner((), (), (), None, threads)
    runner.programs.append(assemble([step], TapeWriter([], []), 0, []))
    runner.execute(())


def borrowed(array: Array) -> Tensor:
    """An array's memory, as a kernel's argument."""
    return Tensor(Buffer(array.nbytes, "resource", resource=array), UINT8, (), ())
