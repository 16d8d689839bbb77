"""The Python side of a program on any device: what it is made of, its steps in NumPy, and its errors."""

from collections.abc import Mapping, Sequence

from graphexec.errors import Error, OutOfMemoryError
from graphexec.ir.dtypes import Array
from graphexec.ir.op import Op
from graphexec.ir.size import Size
from graphexec.ops.movement import out_of_range
from graphexec.plan.arguments import HostCall
from graphexec.plan.lowering import Step
from graphexec.plan.memory import Arena


class Host:
    def __init__(self, steps: list[Step], arena: Arena) -> None:
        self.steps, self.arena = steps, arena

    def call(self, index: int) -> HostCall:
        arguments = self.steps[index].arguments
        assert isinstance(arguments, HostCall)
        return arguments

    def evaluate(self, index: int, sizes: Mapping[Size, int], inputs: Sequence[Array]) -> tuple[Array, ...]:
        """The results of a step in NumPy, given the value of each of `sizes_in` its op."""
        try:
            return self.call(index).op.map_sizes(sizes.__getitem__).evaluate(*inputs)
        except Error as error:
            raise self._located(index, error) from None
        except MemoryError as error:
            raise self._located(index, OutOfMemoryError(error)) from None

    def bad_index(self, step: int, index: int, length: int) -> Error:
        return self._located(step, out_of_range(index, length))

    def _located(self, index: int, error: Error) -> Error:
        return type(error)(f"{self.steps[index].node.label}: {error}")


def sizes_in(op: Op) -> list[Size]:
    found: dict[Size, Size] = {}
    op.map_sizes(lambda size: found.setdefault(size, size))
    return sorted(found, key=repr)
