"""Reverse-mode differentiation. Gradients are ordinary values of the same graph."""

from collections.abc import Iterable, Sequence
from typing import overload

from graphexec.builder.recording import Recording
from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.callers import by_spelling
from graphexec.ir.dtypes import is_float
from graphexec.ir.graph import Node, Value
from graphexec.ir.op import as_tuple
from graphexec.ops.backward.vjps import has_rule, pull_back
from graphexec.ops.functional.counting import ones_like, zeros_like
from graphexec.ops.operands import Operand, as_value


@overload
def grad(y: Value, wrt: Value, upstream: Operand = None) -> Value: ...
@overload
def grad(y: Value, wrt: Sequence[Value], upstream: Operand = None) -> list[Value]: ...
@by_spelling
def grad(y: Value, wrt: Value | Sequence[Value], upstream: Operand = None) -> Value | list[Value]:
    """The gradient of the number `y` with respect to a value, or to each of several.

    With `upstream`, the gradient that reaches `y` from further on, `y` may have any shape.
    """
    if not isinstance(wrt, Iterable) or isinstance(wrt, Value):
        return grad(y, [wrt], upstream)[0]
    wrt = list(wrt)
    for value in (y, *wrt):
        if not isinstance(value, Value) or not is_float(value.dtype):
            got = value.dtype if isinstance(value, Value) else type(value).__name__
            raise DTypeError(f"grad: expected values of a graph that hold floats, got {got}")
        if value.graph is not y.graph:
            raise ArgumentError("grad: the values belong to different graphs")
    if upstream is None and y.size != 1:
        raise ShapeError(f"grad: expected one number, got shape {y.shape}; sum it, or pass upstream")
    seed = ones_like(y) if upstream is None else as_value(y.graph, upstream, y.dtype)
    if not size.same_shape(seed.shape, y.shape):
        raise ShapeError(f"grad: an upstream gradient of shape {seed.shape} does not fit shape {y.shape}")
    gradients = _propagate(y, seed, set(wrt))
    return [gradients[value] if value in gradients else zeros_like(value) for value in wrt]


def _propagate(y: Value, seed: Value, active: set[Value]) -> dict[Value, Value]:
    """`active` grows to hold every float that depends on it."""
    graph = y.graph
    assert isinstance(graph, Recording)
    gradients = {y: seed}
    pending: list[Node] = []

    def schedule(nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not active.isdisjoint(node.inputs):
                active.update(value for value in node.outputs if is_float(value.dtype))
                pending.append(node)

    schedule(graph.live_nodes([y]))
    while pending:
        node = pending.pop()
        if not any(value in gradients for value in node.outputs):
            continue
        if node.op.is_composite and not has_rule(node):
            mark = len(graph.nodes)
            results = zip(node.outputs, as_tuple(node.op.expand(*node.inputs)), strict=True)
            schedule(graph.nodes[mark:])
            shares = [(new, gradients[old]) for old, new in results if old in gradients]
        else:
            shares = pull_back(node, gradients)
        for value, share in shares:
            if value in active:
                gradients[value] = gradients[value] + share if value in gradients else share
    return gradients
