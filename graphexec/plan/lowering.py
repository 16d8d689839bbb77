"""Turns nodes into a device's steps.

A lowering picks a kernel for one op, asks for packed weights and books scratch. It may decline, and the next is
tried. If all do, a fused node is taken apart, a composite op is expanded, and a basic op runs in NumPy.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from graphexec.errors import OutOfMemoryError
from graphexec.ir.data import Data
from graphexec.ir.dtypes import DType, TensorType
from graphexec.ir.graph import Graph, Node, Origin, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ir.size import Dim, resolve, sample
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.fused import Chain, Fused, Link
from graphexec.ops.views import Reshape, View, broadcast_to
from graphexec.plan.arguments import HostCall, Struct, buffers_in
from graphexec.plan.device import Precision
from graphexec.plan.places import places_in_concats
from graphexec.plan.resources import Holdings, Resources
from graphexec.plan.schedule import schedule
from graphexec.plan.tensor import Buffer, Tensor

MOST_ELEMENTS = 2**40  # of a tensor, even one that is only a view: kernels multiply sizes by costs in int64


class Declined(Exception):
    """A lowering does not serve this node, for the reason given. Raise it before emitting anything."""


class Call(NamedTuple):
    """A node as a lowering sees it. With post-ops, `inputs` are the head's and `outputs` the chain's."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    chain: Chain = ()
    operands: tuple[Value, ...] = ()

    def require(self, *dtypes: DType) -> None:
        """Decline unless every input has one of these dtypes."""
        for value in self.inputs:
            if value.dtype not in dtypes:
                raise Declined(f"no kernel for {value.dtype}")


@dataclass
class Step:
    arguments: Struct
    node: Node
    implementation: str
    declined: tuple[str, ...]  # why the lowerings before this one did not serve
    buffers: list[Buffer]
    nested: tuple[Node, ...] = ()  # earlier nodes that this step runs too
    number: int = 0  # in the order of lowering
    needs: frozenset[int] = frozenset()  # the steps that must end before this one begins
    beside: int = 0  # how many of the steps that follow may run at the same time as this

    @property
    def kernel(self) -> str:
        return self.arguments.kernel

    @property
    def origin(self) -> tuple[Origin, ...]:
        return tuple(origin for node in (*self.nested, self.node) for origin in node.origin)


Lowering = TypeVar("Lowering", bound=Callable[..., None])


Lowerings = Mapping[type[Op], Sequence[Callable[..., None]]]  # each `lower(planner, op, call)`, in the order tried


def takes_post_ops(lowering: Lowering) -> Lowering:
    """Marks a lowering that runs `call.chain`. The others are passed over where there is one."""
    vars(lowering)["takes_post_ops"] = True
    return lowering


class Planner(ABC):
    """Lowers one graph. A device supplies its lowerings, its copy and its way of holding a constant."""

    def __init__(self, graph: Graph, lowerings: Lowerings, resources: Resources, precision: Precision) -> None:
        self.graph = graph
        self.resources = Holdings(resources)
        self.precision = precision
        self._lowerings = lowerings
        self.steps: list[Step] = []
        self._tensors = {
            value: Tensor.dense(Buffer(value.type.nbytes, "input", index), value.type)
            for index, value in enumerate(graph.inputs.values())
        }
        self._places = places_in_concats(graph)
        self._copies: dict[Value, tuple[Tensor, frozenset[int]]] = {}
        self._ready_after: dict[Value, frozenset[int]] = {}
        self._needs: set[int] = set()  # the steps behind all that the lowering has asked for or emitted
        self._results: list[Value] = []  # that the lowering has made room for
        self._node: Node
        self._declined: list[str] = []

    @abstractmethod
    def copy(self, source: Tensor, target: Tensor) -> None:
        """Emit a step that copies between any two layouts. `source` broadcasts."""

    @abstractmethod
    def upload(self, data: Data) -> Any:
        """The resource that holds `data` densely."""

    def plan(self) -> None:
        for node in schedule(self.graph):
            if type(node.op) not in (View, Reshape):  # these wait until they are read, as constants do
                self._needs = set()
                self.tensor(node.outputs[0])
        for index, value in enumerate(self.graph.outputs.values()):
            self._node = value.node
            self._declined = []
            self._needs = set()
            tensor = self.tensor(value)
            buffer = tensor.buffer
            if buffer.home == "arena" and tensor.is_dense and tensor.offset == 0 and buffer.nbytes == value.type.nbytes:
                buffer.home = "output"
                buffer.index = index
            else:
                self.copy(tensor, Tensor.dense(Buffer(value.type.nbytes, "output", index), value.type))

    def tensor(self, value: Value) -> Tensor:
        """Where `value` is, in whatever layout. A lowering may ask for values that it has just built."""
        pending = [value]
        while pending:
            node = pending[-1].node
            if pending[-1] in self._tensors:
                pending.pop()
            elif data := pending[-1].data:
                self._tensors[pending[-1]] = self.constant(data)
            elif missing := [v for v in _read_by(node) if v not in self._tensors and not v.data]:
                pending += reversed(missing)
            else:
                self._lower(node)
        self._needs.update(self._ready_after.get(value, ()))
        return self._tensors[value]

    def constant(self, data: Data) -> Tensor:
        return self.resource(
            self.resources.get((data, "dense"), lambda: self.upload(data)), TensorType(data.dtype, data.shape)
        )

    def resource(self, resource: Any, type_: TensorType) -> Tensor:
        return Tensor.dense(Buffer(type_.nbytes, "resource", resource=resource), type_)

    def laid_out(self, value: Value, suits: Callable[[Tensor], object]) -> Tensor:
        """`value` as it lies if that `suits`, else a dense copy, which is made once."""
        tensor = self.tensor(value)
        if suits(tensor):
            return tensor
        if value not in self._copies:
            copy = self.scratch(value.type)
            self.copy(tensor, copy)
            self._copies[value] = copy, frozenset(self._needs)
        copy, ready_after = self._copies[value]
        self._needs |= ready_after
        return copy

    def dense(self, value: Value) -> Tensor:
        return self.laid_out(value, lambda tensor: tensor.is_dense)

    def rows(self, value: Value) -> Tensor:
        """`value` as a matrix of contiguous rows, which are its last axis."""
        matrix = self.laid_out(value, lambda tensor: tensor.has_contiguous_rows and tensor.as_matrix()).as_matrix()
        assert matrix
        return matrix

    def with_rows(self, value: Value, columns: Dim) -> Tensor:
        """`value` with `columns` contiguous elements on its last axis."""
        return self.laid_out(broadcast_to(value, (*value.shape[:-1], columns)), lambda t: t.has_contiguous_rows)

    def scratch(self, type_: TensorType, order: Sequence[int] | None = None) -> Tensor:
        """Arena memory that lives from the first step that names it to the last."""
        return Tensor.dense(Buffer(type_.nbytes), type_, order)

    def result(self, value: Value, order: Sequence[int] | None = None) -> Tensor:
        """New memory for an output of the node."""
        self._tensors[value] = self.scratch(value.type, order)
        self._results.append(value)
        return self._tensors[value]

    def placed_result(self, value: Value, suits: Callable[[Tensor], object] = lambda _: True) -> Tensor:
        """As `result`, but where a Concat wants it if that layout `suits` the kernel, so that it needs no copy."""
        if (place := self._places.get(value)) and suits(place):
            self._tensors[value] = place
            self._results.append(value)
            return place
        return self.result(value)

    def result_rows(self, value: Value) -> tuple[Tensor, Dim]:
        """A `placed_result` that is a matrix of contiguous rows, and their stride."""
        tensor = self.placed_result(value, lambda place: place.has_contiguous_rows and place.as_matrix())
        matrix = tensor.as_matrix()
        assert matrix
        return tensor, matrix.shape[1] if tensor.is_dense else matrix.strides[0]

    def alias(self, value: Value, tensor: Tensor) -> None:
        """An output of the node is memory that exists already."""
        self._tensors[value] = tensor

    def emit(self, implementation: str, arguments: Struct) -> None:
        step = Step(arguments, self._node, implementation, tuple(self._declined), buffers_in(arguments))
        step.number = len(self.steps)
        step.needs = frozenset(self._needs)
        self.steps.append(step)
        self._needs = {step.number}
        for value in self._results:  # the lowering may go on to build nodes that read them
            self._ready_after[value] = self._ready_after.get(value, frozenset()) | self._needs

    def copy_all(self, copies: Sequence[tuple[Value, Tensor]]) -> None:
        """Copy values to targets that do not overlap, so in no particular order."""
        everything = self._needs
        for value, target in copies:
            self._needs = set()
            self.copy(self.tensor(value), target)
            everything |= self._needs
        self._needs = everything

    def _lower(self, node: Node) -> None:
        outer = getattr(self, "_node", node), self._declined, self._needs, self.graph.origin
        self._node = node
        self._declined = []
        self._needs = set()
        self.graph.origin = node.origin
        outer_results, self._results = self._results, []
        for value in node.outputs:
            if math.prod([sample(length) or 1 for length in value.shape]) > MOST_ELEMENTS:
                actual = tuple(map(sample, value.shape))
                raise OutOfMemoryError(f"{node.label}: a tensor of shape {actual} does not fit in memory")
        op = node.op
        call = Call(node.inputs, node.outputs)
        if isinstance(op, Elementwise):
            op = Fused(None, 0, (Link(op, tuple(range(len(node.inputs)))),))
        if isinstance(op, Fused):
            call = Call(node.inputs[: op.arity], node.outputs, op.chain, node.inputs[op.arity :])
        if isinstance(op, View):
            self.alias(node.outputs[0], self.tensor(node.inputs[0]).view(op))
        elif isinstance(op, Reshape):
            self.alias(node.outputs[0], self._reshaped(node.inputs[0], node.outputs[0]))
        elif not self.try_lowerings(op.head or op if isinstance(op, Fused) else op, call):
            self._fall_back(node, call)
        self._ready_after |= dict.fromkeys(node.outputs, frozenset(self._needs))
        self._node, self._declined, self._needs, self.graph.origin = outer
        self._results = outer_results

    def _reshaped(self, x: Value, result: Value) -> Tensor:
        """Where strides cannot express it, the copy goes straight to any Concat that wants it."""
        place = self._places.get(result)
        target = place and place.reshape(x.shape)
        if place and self.tensor(x) == target:
            return place
        if reshaped := self.tensor(x).reshape(result.shape):
            return reshaped
        if place and target:
            self.copy(self.tensor(x), target)
            return place
        return Tensor.dense(self.laid_out(x, lambda _: False).buffer, result.type)

    def try_lowerings(self, op: Op, call: Call) -> bool:
        for lowering in self._lowerings.get(type(op), ()):
            if call.chain and not hasattr(lowering, "takes_post_ops"):
                continue
            try:
                lowering(self, op, call)
            except Declined as reason:
                self._declined.append(f"{lowering.__name__.removeprefix('lower_')}: {reason}")
            else:
                return True
        return False

    def _fall_back(self, node: Node, call: Call) -> None:
        op = node.op
        if isinstance(op, Fused) and op.head:
            results: tuple[Value, ...] = (Fused(None, 0, op.chain)(op.head(*call.inputs), *call.operands),)
        elif op.is_composite:
            results = as_tuple(op.expand(*node.inputs))
        else:
            inputs = [self.dense(value) for value in node.inputs]
            outputs = [self.result(value) for value in node.outputs]
            self.emit("numpy", HostCall(op=op, inputs=inputs, outputs=outputs))
            return
        for value, result in zip(node.outputs, results, strict=True):
            self.alias(value, self.tensor(result)._replace(shape=tuple(map(resolve, value.shape))))


def _read_by(node: Node) -> Iterator[Value]:
    """What must exist before a node is lowered. A reshape may copy, so it waits until a lowering asks for it."""
    for value in node.inputs:
        while type(value.op) in (View, Reshape) and type(node.op) not in (View, Reshape):
            value = value.node.inputs[0]
        yield value


def before_reshape(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value
