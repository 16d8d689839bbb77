"""Make a chain's result inside the chains and reductions that read it, so that it is never written out.

A reduction takes over any chain that only it reads. A light chain is computed again by each of several readers.
A chain that is transposed for another, or for an output, reads its operands transposed instead.
"""

from collections.abc import Sequence

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ops import formulas
from graphexec.ops.elementwise import cast
from graphexec.ops.fused import Chain, Fused, Link, ReducedChain
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import broadcast_to
from graphexec.rewrite.fusion import MOST_LINKS, MOST_OPERANDS
from graphexec.rewrite.shapes import axis_order

_LIGHT_FORMULAS = (cast, formulas.add, formulas.subtract, formulas.multiply, formulas.floor)
_MOST_LIGHT_LINKS = 2
_INLINED_DTYPES = ("float32", "float64", "int32", "int64", "uint64", "bool")


def inline_chains(graph: Graph) -> Graph:
    readers = graph.readers()
    lifted: set[Value] = set()  # transposes that are now chains, for their readers to take in

    def lifts(node: Node) -> bool:
        """Whether the node is a transpose of all of a chain, which could as well come before it."""
        if not axis_order(result := node.outputs[0]):
            return False
        (x,) = node.inputs
        reader, *others = readers[result]
        is_private = _is_chain(x.op) and x.size == result.size and len(readers[x]) == 1 and not others
        return is_private and (reader is None or _continues(reader, result))

    def is_inlined(old: Value, new: Value) -> bool:
        if old in lifted:
            return True
        if not _is_chain(new.op) or new.dtype.name not in _INLINED_DTYPES:
            return False
        nodes = set(readers[old])
        if not all(node and (_reduces(node, old) or _continues(node, old)) for node in nodes):
            return False
        return _is_light(new) or (len(nodes) == 1 and all(node and _reduces(node, old) for node in nodes))

    def emit(target: Graph, node: Node, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if lifts(node):
            source = inputs[0].node
            target.origin = source.origin
            operands = [op(broadcast_to(x, inputs[0].shape)) if x.ndim else x for x in source.inputs]
            lifted.update(node.outputs)
            return [source.op(*operands)]
        if not (inlined := [new for old, new in zip(node.inputs, inputs, strict=True) if is_inlined(old, new)]):
            return target.apply(op, inputs)
        target.origin = tuple(dict.fromkeys((*(origin for x in inlined for origin in x.node.origin), *node.origin)))
        if isinstance(op, Fused) and op.head is None:
            chain, operands = _spliced(op.chain, inputs, set(inlined))
            fits = len(chain) <= MOST_LINKS and sum(x.scalar is None for x in operands) <= MOST_OPERANDS
            return target.apply(Fused(None, 0, chain), operands) if fits else target.apply(op, inputs)
        source = inputs[0].node
        reduce = op.head if isinstance(op, Fused) else op
        assert isinstance(source.op, Fused) and isinstance(reduce, Reduce)
        head = ReducedChain(reduce, source.op.chain)
        op = Fused(head, len(source.inputs), op.chain) if isinstance(op, Fused) else head
        return target.apply(op, [*source.inputs, *inputs[1:]])

    if not any(is_inlined(x, x) or lifts(x.node) for x in readers):
        return graph
    return graph.rebuild(emit)


def _is_chain(op: Op) -> bool:
    return isinstance(op, Fused) and op.head is None


def _reduces(node: Node, x: Value) -> bool:
    return isinstance(node.op.head if isinstance(node.op, Fused) else node.op, Reduce) and x not in set(node.inputs[1:])


def _continues(node: Node, x: Value) -> bool:
    return _is_chain(node.op) and node.outputs[0].shape == x.shape


def _is_light(x: Value) -> bool:
    """Whether computing it costs about as much as reading it."""
    assert isinstance(x.op, Fused)
    large = [operand for operand in x.node.inputs if operand.shape == x.shape]
    is_cheap = len(x.op.chain) <= _MOST_LIGHT_LINKS and all(link.op.formula in _LIGHT_FORMULAS for link in x.op.chain)
    return is_cheap and len(large) == 1 and large[0].dtype.itemsize <= x.dtype.itemsize


def _spliced(chain: Chain, inputs: Sequence[Value], inlined: set[Value]) -> tuple[Chain, list[Value]]:
    """A chain that begins with those of its `inlined` inputs, and its operands."""
    operands = list(dict.fromkeys(y for x in inputs for y in (x.node.inputs if x in inlined else [x])))
    places = {operand: place for place, operand in enumerate(operands)}
    links: list[Link] = []

    def append(part: Chain, numbers: list[int]) -> int:
        for link in part:
            links.append(Link(link.op, tuple(numbers[source] for source in link.sources)))
            numbers.append(len(operands) + len(links) - 1)
        return numbers[-1]

    def number(x: Value) -> int:
        if x in inlined and isinstance(x.op, Fused):
            return append(x.op.chain, [places[operand] for operand in x.node.inputs])
        return places[x]

    append(chain, [*map(number, inputs)])
    return tuple(links), operands
