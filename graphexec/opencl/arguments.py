"""Writes steps as one table of launches."""

from collections.abc import Sequence
from typing import Any

from graphexec.ir.size import Dim
from graphexec.opencl.engine import Engine, Source
from graphexec.opencl.program import OpenClProgram
from graphexec.plan.arguments import Struct
from graphexec.plan.assembly import Assembly
from graphexec.plan.lowering import Step
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor


class Launch(Struct):
    template: str
    source: Source
    threads: int  # of a work-group
    groups: Dim
    words: Sequence[Any]  # the kernel's arguments: numbers, buffers, and tensors for their offsets

    @property
    def kernel(self) -> str:
        return self.template


class OpenClAssembly(Assembly):
    def write(self, arguments: Launch) -> None:
        start = len(self.words)
        items = [arguments.threads, arguments.groups, len(arguments.words), *arguments.words]
        self.words += [0] * (1 + len(items))
        self.patch(start, self.code(arguments.source))
        for word, item in enumerate(items, start + 1):
            if isinstance(item, Tensor):
                self.patch(word, self.offset(item))
            elif isinstance(item, Buffer):
                self.patch(word, *self.memory(item))
            else:
                self.set_number(word, item)


def run_now(engine: Engine, step: Step) -> None:
    """Run a step on resources alone. This is how weights are packed."""
    program = OpenClProgram(engine, OpenClAssembly([step], TapeWriter([], []), 0).finish([]).plan)
    frame = program.bind([])
    assert frame
    program.run(frame, [])
    engine.queue.finish()
