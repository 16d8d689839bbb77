"""What the OpenCL lowerings share."""

from collections.abc import Sequence
from typing import Any

from graphexec.errors import UnsupportedError
from graphexec.ir.data import Data
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim, ceil_div, less, product, sample
from graphexec.opencl.arguments import Launch
from graphexec.opencl.engine import Engine, Source, TensorCores
from graphexec.opencl.formulas import Printer, Variable
from graphexec.opencl.source import Constants, defines, signature, template
from graphexec.opencl.store import Operand, Store, are_multiples, store
from graphexec.ops.fused import Chain
from graphexec.plan.device import Precision
from graphexec.plan.lowering import Call, Declined, Lowerings, Planner
from graphexec.plan.resources import Resources
from graphexec.plan.tensor import Tensor, merge_axes

_LARGEST_SHORT_INDEX = 1 << 30  # leaves an int room to round up to whole tiles
_FEWEST_THREADS = 64
_FILLS_ANY_DEVICE = 1 << 18


def magnitude(size: Dim) -> int:
    """The sample of a size that tiles are chosen by. Guards bring a new plan once it is some four times off."""
    if not isinstance(size, int):
        bound = 8
        while bound <= _FILLS_ANY_DEVICE and not less(size, bound):
            bound *= 4
    return max(sample(size), 1)


class OpenClPlanner(Planner):
    def __init__(
        self, graph: Graph, lowerings: Lowerings, resources: Resources, precision: Precision, engine: Engine
    ) -> None:
        super().__init__(graph, lowerings, resources, precision)
        self.engine = engine
        self.threads = engine.threads  # in a work-group
        self.numbers = (FLOAT32, INT32, INT64, *[FLOAT64] * engine.has_doubles)  # that kernels add and multiply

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
        groups = ceil_div(rows * pieces, self.threads)
        self.launch("map", name, groups, {"ONE_ROW": len(shape) == 1}, finish, rows=rows, pieces=pieces)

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
        tensor_cores: TensorCores = TensorCores.NONE,
        resident: int = 1,
        any_size: bool = False,
        **fields: Any,
    ) -> None:
        """Emit a step that runs kernels/KERNEL.cl, with `constants` as macros and `fields` as its `Arguments`.

        A GPU divides slowly, so it has fixed sizes compiled in, unless the kernel is for `any_size`.
        """
        constants = {"THREADS": self.threads, **constants}
        fields = fields | (finish.fields if finish else {})
        declarations, words = signature(fields, self.engine.is_gpu and not any_size)
        if len(words) > self.engine.most_arguments:
            raise Declined("the kernel would have too many arguments")
        extents = [x.buffer.nbytes // x.dtype.itemsize for x in fields.values() if type(x) is Tensor]
        extents += [abs(n) for x in fields.values() for n in (x if type(x) is list else [x]) if type(n) is int]
        is_short = all(less(extent, _LARGEST_SHORT_INDEX) for extent in (*extents, groups * self.threads))
        traits = {"Index": "int" if is_short else "long", "Unsigned": "uint" if is_short else "ulong"}
        device: dict[str, int] = {"NVIDIA": self.engine.is_nvidia, "HAS_DOUBLES": self.engine.has_doubles}
        device |= {"OVERLAPS": self.engine.queue.overlaps, "TENSOR_CORES": tensor_cores}
        parts = [defines({**traits, **device, **constants}), template("prelude"), declarations, template("overlap")]
        source = Source("".join([*parts, finish.text if finish else "", template(kernel)]), tensor_cores, resident)
        launch = Launch(template=kernel, source=source, threads=int(constants["THREADS"]), groups=groups, words=words)
        self.emit(implementation, launch)
