"""Merge products of one input with several constant matrices, such as queries, keys and values, into one."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import sample
from graphexec.ops import formulas
from graphexec.ops.elementwise import formula_of
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import concatenate
from graphexec.ops.quantised import BlockMatMul, IntegerMatMul
from graphexec.ops.rescaled import Rescaled
from graphexec.ops.views import narrow


class Projection(NamedTuple):
    """x @ weights + bias."""

    product: Node
    last: Node  # the product, or the addition of its bias
    bias: Value | None

    @property
    def width(self) -> int:
        return sample(self.product.outputs[0].shape[-1])


def _column_axes(node: Node) -> dict[int, int]:
    """For a product with a matrix, the operands that describe its columns, each with the axis that counts them."""
    match node.op:
        case MatMul() if node.inputs[1].ndim == 2:
            return {1: -1}
        case Rescaled(IntegerMatMul()) if node.inputs[1].ndim == 2:
            return {1: -1, 3: -1, 5: -1}
        case BlockMatMul():
            return {index: 0 for index in (1, 2, 3) if node.inputs[index].ndim}
    return {}


def merge_projections(graph: Graph) -> Graph:
    families = _families(graph)
    family_of = {member.product: family for family in families for member in family}
    biases = {member.last for family in families for member in family if member.bias is not None}
    slices: dict[Node, Value] = {}

    def emit(target: Graph, node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        if node in biases:
            return operands[:1]
        if node not in family_of:
            return target.apply(op, operands)
        if node not in slices:
            slices.update(_merge(op, operands, family_of[node]))
        return [slices[node]]

    return graph.rebuild(emit) if families else graph


def _families(graph: Graph) -> list[list[Projection]]:
    """The projections of each value that has several. A graph's output is left out: as a slice it would be copied."""
    readers = graph.readers()
    by_input: dict[tuple[object, ...], list[Projection]] = defaultdict(list)
    for value, uses in readers.items():
        node = value.node
        axes = _column_axes(value.node)
        if axes and all(node.inputs[index].data for index in axes):
            projection = _projection(value, uses)
            if None not in readers[projection.last.outputs[0]]:
                shared = (x.dtype if index in axes else id(x) for index, x in enumerate(node.inputs))
                by_input[node.op, *shared].append(projection)
    return [family for family in by_input.values() if len(family) > 1]


def _projection(product: Value, uses: list[Node | None]) -> Projection:
    if len(uses) == 1 and (reader := uses[0]) and formula_of(reader.outputs[0]) is formulas.add:
        bias = reader.inputs[1]
        if bias.data and bias.shape == product.shape[-1:]:
            return Projection(product.node, reader, bias)
    return Projection(product.node, product.node, None)


def _merge(op: Op, operands: list[Value], family: list[Projection]) -> dict[Node, Value]:
    """Each member's result, bias included, as a slice of one wide product."""
    graph = operands[0].graph
    axes = _column_axes(family[0].product)

    def side_by_side(constants: list[Value], axis: int) -> Value:
        parts = [
            constant.data if constant.ndim and constant.data else np.full(member.width, constant.scalar, constant.dtype)
            for constant, member in zip(constants, family, strict=True)
        ]
        return concatenate([graph.constant(part) for part in parts], axis)

    graph.origin = tuple(dict.fromkeys(o for member in family for o in member.product.origin + member.last.origin))
    wide = {index: side_by_side([m.product.inputs[index] for m in family], axis) for index, axis in axes.items()}
    merged = op(*(wide.get(index, x) for index, x in enumerate(operands)))
    if any(member.bias is not None for member in family):
        zero = graph.constant(0, merged.dtype)
        merged = merged + side_by_side([zero if member.bias is None else member.bias for member in family], -1)
    starts = itertools.accumulate((member.width for member in family), initial=0)
    return {m.product: narrow(merged, -1, start, m.width) for m, start in zip(family, starts, strict=False)}
