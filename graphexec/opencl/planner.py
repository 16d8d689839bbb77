"""What the OpenCL lowerings share."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphexec.errors import UnsupportedError
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.opencl.engine import Engine, Source
from graphexec.opencl.formulas import Printer, Variable
from graphexec.opencl.launches import Recipe, launch_of
from graphexec.opencl.source import Constants
from graphexec.opencl.store import Operand, Store, are_multiples, renamed, store
from graphexec.ops.fused import Chain
from graphexec.plan.device import Precision
from graphexec.plan.lowering import Call, Declined, Lowerings, Planner
from graphexec.plan.resources import Resources
from graphexec.plan.tensor import Tensor, merge_axes

_ANY_DEVICE = Source("")
_MOST_MAPS = 8  # in one kernel
_FEWEST_THREADS = 64
_FILLS_ANY_DEVICE = 1 << 18


def magnitude(size: Dim) -> int:
    """The sample of a size that tiles are chosen by. Guards bring a new plan once it is some four times off."""
    if not isinstance(size, int):
        bound = 8
        while bound <= _FILLS_ANY_DEVICE and not less(size, bound):
            bound *= 4
    return max(sample(size), 1)


class _MapPart(NamedTuple):
    name: str
    finish: Store
    is_one_row: bool


class OpenClPlanner(Planner):
    def __init__(
        self, graph: Graph, lowerings: Lowerings, resources: Resources, precision: Precision, engine: Engine
    ) -> None:
        super().__init__(graph, lowerings, resources, precision)
        self.engine = engine
        self.threads = engine.threads  # in a work-group
        self.numbers = (FLOAT32, INT32, INT64, *[FLOAT64] * engine.has_doubles)  # that kernels add and multiply
        self._maps: list[_MapPart] = []  # of the latest step that has any

    def upload(self, data: Data) -> Any:
        return self.engine.holding(data.array())

    def copy(self, source: Tensor, target: Tensor) -> None:
        if target.dtype.itemsize > 8 or target.dtype.hasobject:
            raise UnsupportedError(f"an OpenCL device cannot hold {target.dtype}")
        self.map("copy", (), [source], target)

    def map(self, name: str, chain: Chain, operands: Sequence[Operand], target: Tensor) -> None:
        """A step that runs `chain` by itself. With no links it copies its one operand."""
        in_memory = sorted(range(len(target.shape)), key=lambda axis: -abs(sample(target.strides[axis])))
        tensors = [x.broadcast_to(target.shape).transpose(in_memory) for x in (*operands, target) if type(x) is Tensor]
        shape, strides = merge_axes(tensors[-1].shape, [tensor.strides for tensor in tensors])
        if not shape:
            shape = (1,)
            strides = [(1,)] * len(tensors)
        merged = (tensor._replace(shape=shape, strides=own) for tensor, own in zip(tensors, strides, strict=True))
        operands = [next(merged) if type(x) is Tensor else x for x in operands]
        target = next(merged)
        width = max(16 // max(tensor.dtype.itemsize for tensor in tensors), 1)
        width = width if are_multiples(shape[-1:], width, product(shape)) else 1
        rows = product(shape[:-1])
        pieces = shape[-1] // width
        finish = store(chain, None, operands, target, width, self.engine.has_doubles)
        sizes = {"rows": rows, "pieces": pieces, "groups": ceil_div(rows * pieces, self.threads)}
        part = _MapPart(name, finish._replace(fields=finish.fields | sizes), len(shape) == 1)
        if self._can_join(operands):
            with contextlib.suppress(Declined):
                self._launch_maps([*self._maps, part])
                earlier = self.steps.pop(-2)
                self.steps[-1].number = earlier.number
                self.steps[-1].nested = (*earlier.nested, earlier.node)
                return
        self._launch_maps([part])

    def _can_join(self, operands: Sequence[Operand]) -> bool:
        """Whether the last step is of maps, and these operands do not wait for it."""
        written = {part.finish.fields["out"].buffer for part in self._maps}
        waits = any(type(x) is Tensor and x.buffer in written for x in operands)
        return 0 < len(self._maps) < _MOST_MAPS and self.steps[-1].kernel == "map" and not waits

    def _launch_maps(self, parts: list[_MapPart]) -> None:
        stores = [renamed(part.finish, f"_{number}") for number, part in enumerate(parts)]
        fields = {name: field for each in stores for name, field in each.fields.items()}
        results = {name: use for each in stores for name, use in each.narrowable.items()}
        constants: dict[str, int | str] = {f"ONE_ROW_{number}": part.is_one_row for number, part in enumerate(parts)}
        constants["EACH_PART(each)"] = " ".join(f"each({number})" for number in range(len(parts)))
        name = ", ".join(dict.fromkeys(part.name for part in parts))
        groups = sum(part.finish.fields["groups"] for part in parts)
        self.launch("map", name, groups, constants, Store("".join(each.text for each in stores), fields, results))
        self._maps = parts

    def threads_for(self, count: Dim) -> int:
        """The size of groups for `count` threads that share nothing. A few are spread over the whole device."""
        threads = self.threads
        while threads > _FEWEST_THREADS and magnitude(count) < threads * self.engine.units:
            threads //= 2
        return threads

    def operand(self, value: Value) -> Operand:
        return value.data.array().reshape(()) if value.data and value.data.size == 1 else self.tensor(value)

    def check_post_ops(self, call: Call) -> None:
        dtypes = [x.dtype for x in (*call.inputs[:1], *call.operands)]
        Printer(self.engine.has_doubles).chain(call.chain, [Variable("x", dtype) for dtype in dtypes])

    def finish(self, call: Call, head: DType, width: int, order: Sequence[int] | None = None) -> Store:
        """The store of the node's result, through its post-ops. The kernel may walk its axes in another `order`."""
        (output,) = call.outputs
        target = self.placed_result(output) if order is None else self.result(output, order)

        def walked(tensor: Tensor) -> Tensor:
            whole = tensor.broadcast_to(output.shape or (1,))
            return whole.transpose(order) if order else whole

        operands = [walked(x) if type(x) is Tensor else x for x in map(self.operand, call.operands)]
        return store(call.chain, head, operands, walked(target), width, self.engine.has_doubles)

    def launch(
        self,
        kernel: str,
        implementation: str,
        groups: Dim,
        constants: Constants,
        finish: Store | None = None,
        *,
        target: Source = _ANY_DEVICE,
        any_size: bool = False,
        **fields: Any,
    ) -> None:
        """Emit a step, as a `Recipe` describes it."""
        text, own, narrowable = finish or Store("", {}, {})
        constants = {"THREADS": self.threads, **constants}
        recipe = Recipe(kernel, groups, constants, fields | own, text, narrowable, target, any_size)
        self.emit(implementation, launch_of(self.engine, recipe))
