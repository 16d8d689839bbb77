"""The backward forms of any primitive, by differentiating its graph."""

from collections.abc import Sequence
from typing import cast

from graphexec.builder.gradient import grad
from graphexec.errors import ArgumentError
from graphexec.ir.graph import Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape, Size
from graphexec.primitives.definition import PREVIOUS, WORKSPACE, Definition, Options


def backward_of(forward: Definition, names: Sequence[str]) -> Definition:
    """It gives diff_NAME for each of these inputs, from diff_dst and the inputs that it needs."""
    if "dst" not in forward.outputs:
        raise ArgumentError(f"{forward.kind} has no backward form")
    for name in names:
        if name not in forward.inputs:
            raise ArgumentError(f'{forward.kind} has no argument "{name}"; a gradient needs it given as a Desc')
    d = Definition(f"{forward.kind}_backward", cast(Options, forward.placement))
    scope = d.graph.scope
    dst = forward.graph.outputs["dst"]
    inputs = {
        name: d.tensor("previous_dst" if name == PREVIOUS else name, desc).storage
        for name, desc in forward.inputs.items()
    }
    scope.inherit(forward.graph.scope.requirements())

    def adopted(shape: Shape) -> Shape:
        return tuple(scope.adopt(n) if isinstance(n, Size) else n for n in shape)

    def emit(node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        results = list(d.graph.apply(op, operands))
        if node.outputs[0] is forward.graph.outputs.get(WORKSPACE):
            results[0] = d.shaped_input(WORKSPACE, forward.outputs[WORKSPACE], adopted(node.outputs[0].shape)).storage
        return results

    result = forward.graph.replay(d.graph, inputs, [dst], scope.adopt, emit)[dst]
    upstream = d.shaped_input("diff_dst", forward.outputs["dst"], adopted(forward.shape)).storage
    for name, gradient in zip(names, grad(result, [inputs[name] for name in names], upstream), strict=True):
        # Only a primitive that computes in its layout reads the padding, and so could give that a gradient.
        d.output(f"diff_{name}", forward.inputs[name], gradient, is_padded=not forward.is_pointwise)
    if forward.is_pointwise:
        d.in_place.add("diff_dst")
    _drop_unread_inputs(d)
    return d


def _drop_unread_inputs(d: Definition) -> None:
    """An input stays if it is read, or if no other tells one of its sizes."""
    live = set(d.graph.live_nodes())
    for name, value in list(d.graph.inputs.items()):
        told = {n for other, desc in d.inputs.items() if other != name for n in desc.shape}
        if value.node not in live and all(isinstance(n, int) or n in told for n in d.inputs[name].shape):
            del d.inputs[name], d.graph.inputs[name]
            d.unread.add(name)
