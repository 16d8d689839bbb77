"""Writes steps as one table of launches."""

from graphexec.opencl.engine import Engine
from graphexec.opencl.launches import Launch
from graphexec.opencl.program import OpenClProgram
from graphexec.plan.assembly import Assembly
from graphexec.plan.lowering import Step
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer, Tensor


class OpenClAssembly(Assembly):
    def write(self, arguments: Launch) -> None:
        start = len(self.words)
        recipe = arguments.recipe
        items = [recipe.threads, recipe.groups, len(arguments.words), *arguments.words]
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
