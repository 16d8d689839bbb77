"""An op with its post-ops: elementwise maths done on each block of the result while it is still in cache."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import broadcast_shapes
from graphexec.ops.elementwise import Elementwise, Formula
from graphexec.ops.reductions import Reduce


class Link(NamedTuple):
    """One formula of a chain. A source counts through the head's result, the operands, then the earlier links."""

    op: Elementwise
    sources: tuple[int, ...]


Chain = tuple[Link, ...]


class Fused(Op):
    """`head` on the first `arity` inputs, then `chain` on its result and the other inputs, the operands.

    The result is the last link's. Operands broadcast to the head's result and never widen it. With no
    head this is a group of elementwise ops, and sources count from the first operand.
    """

    head: Op | None
    arity: int
    chain: Chain

    @property
    def name(self) -> str:
        return "+".join(op.name for op in (self.head, *(link.op for link in self.chain)) if op)

    def infer(self, *inputs: Value) -> TensorType:
        dtype = self.chain[-1].op.dtype
        if self.head is None:
            return TensorType(dtype, broadcast_shapes(*(operand.shape for operand in inputs)))
        result = self.head.infer(*inputs[: self.arity])
        assert isinstance(result, TensorType)
        return TensorType(dtype, result.shape)

    def expand(self, *inputs: Value) -> Value:
        head = [self.head(*inputs[: self.arity])] if self.head else []
        return apply_chain(self.chain, [*head, *inputs[self.arity :]])


class ReducedChain(Op):
    """A reduction of the result of `chain`, whose sources count from the first input."""

    reduce: Reduce
    chain: Chain

    @property
    def name(self) -> str:
        return f"{Fused(None, 0, self.chain).name}+{self.reduce.name}"

    def infer(self, *operands: Value) -> TensorType:
        dtype, shape = Fused(None, 0, self.chain).infer(*operands)
        return TensorType(dtype, tuple(1 if axis in self.reduce.axes else n for axis, n in enumerate(shape)))

    def expand(self, *operands: Value) -> Value:
        return self.reduce(Fused(None, 0, self.chain)(*operands))


def apply_chain(chain: Chain, sources: Sequence[Value]) -> Value:
    values = list(sources)
    for link in chain:
        values.append(link.op(*(values[source] for source in link.sources)))
    return values[-1]


def chain_behind(result: Value, given: Sequence[Value]) -> tuple[Chain, list[Value]]:
    """The elementwise ops that lead to `result` from `given` and from other ops' results, and those operands.

    This is for lowerings, whose nodes come too late to be fused.
    """
    operands: dict[Value, None] = {}
    steps: dict[Value, Elementwise] = {}

    def visit(x: Value) -> None:
        if x in set(given) or not isinstance(x.op, Elementwise):
            operands[x] = None
        elif x not in steps:
            for source in x.node.inputs:
                visit(source)
            steps[x] = x.op

    visit(result)
    numbers = {value: number for number, value in enumerate([*operands, *steps])}
    return tuple(Link(op, tuple(numbers[x] for x in value.node.inputs)) for value, op in steps.items()), list(operands)


@functools.cache
def primitive_steps(formula: Formula, dtype: DType) -> tuple[tuple[Array, ...], Chain]:
    """A formula's constants and its chain of primitives, whose sources count through the operands and then those."""
    graph = Graph()
    operands = [graph.add_input(str(index), TensorType(dtype, ())) for index in range(formula.arity)]
    graph.outputs["result"] = formula(*operands)
    while any(node.op.is_composite for node in graph.live_nodes()):
        graph = graph.rebuild(_expanded)
    values = [node.outputs[0] for node in graph.live_nodes()]
    constants = {value: value.data.array() for value in values if value.data}
    steps = {value: value.op for value in values if isinstance(value.op, Elementwise)}
    numbers = {value: number for number, value in enumerate([*graph.inputs.values(), *constants, *steps])}
    chain = tuple(Link(op, tuple(numbers[x] for x in value.node.inputs)) for value, op in steps.items())
    return tuple(constants.values()), chain


def _expanded(graph: Graph, node: Node, op: Op, inputs: list[Value]) -> Sequence[Value]:
    return [op.expand(*inputs)] if op.is_composite else graph.apply(op, inputs)
