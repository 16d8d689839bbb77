"""Writes the steps' arguments as the structs that the kernels declare."""

import struct
from collections.abc import Sequence
from typing import Any

from graphexec._kernels.layouts import LAYOUTS
from graphexec._kernels.runtime.frame import Base
from graphexec._kernels.runtime.runner import Runner
from graphexec.cpu.program import link
from graphexec.ir.dtypes import UINT8, Array
from graphexec.ir.graph import Graph
from graphexec.ir.size import Size
from graphexec.plan.arguments import Struct
from graphexec.plan.assembly import Assembly
from graphexec.plan.cache import PlanCache
from graphexec.plan.lowering import Step
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor


class CpuAssembly(Assembly):
    def write(self, arguments: Struct) -> None:
        self._append(arguments.kernel, [arguments])

    def _append(self, type_: str, items: Sequence[Any]) -> int:
        """Write an array, and return its first word."""
        start = len(self.words)
        stride = LAYOUTS[type_][0] if type_ in LAYOUTS else 1
        self.words += [0] * (stride * len(items))
        for index, item in enumerate(items):
            self._set(start + index * stride, type_, item)
        return start

    def _set(self, word: int, type_: str, item: Any) -> None:
        if type_ == "double":
            self.words[word] = struct.unpack("q", struct.pack("d", item))[0]
        elif isinstance(item, int | Size):
            self.set_number(word, item)
        elif isinstance(item, Tensor):
            register, base = self.memory(item.buffer)
            self.patch(word, self.tape.add(register, self.offset(item)), base)
        elif isinstance(item, str):
            self.patch(word, self.code(item))
        elif type_ in LAYOUTS:
            assert type(item).__name__ == type_, f"expected {type_}, got {item}"
            fields = LAYOUTS[type_][1]
            for name, value in vars(item).items():
                self._set(word + fields[name][0], fields[name][1], value)
        elif item:
            start = self._append(type_.removesuffix("*"), [item] if isinstance(item, Struct) else item)
            self.patch(word, self.tape.register(8 * start), Base.ARGUMENTS)


def run_now(arguments: Struct, threads: int) -> None:
    """Run one kernel at once, on tensors from `borrowed`. This is how weights are packed."""
    step = Step(arguments, Graph().constant(0).node, arguments.kernel, (), [])
    plans = PlanCache(None)
    plans.programs.append(link(CpuAssembly([step], TapeWriter([], []), 0).finish([]).plan))
    Runner((), (), (), None, plans, threads).execute(())


def borrowed(array: Array) -> Tensor:
    """An array's memory, as a kernel's argument."""
    return Tensor(Buffer(array.nbytes, "resource", resource=array), UINT8, (), ())
