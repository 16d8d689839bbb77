"""Gather elementwise ops into chains, and hang each chain on the op that feeds it.

A group grows backwards from its result, by nodes that only the group reads. So nothing is computed twice,
and no path can leave a group and come back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.fused import Fused, Link

# What a kernel's arguments have room for.
MOST_LINKS = 128
MOST_OPERANDS = 40  # besides constant numbers

Readers = Mapping[Value, list[Node | None]]


@dataclass(eq=False)
class Group:
    """Elementwise nodes of one shape, of which only the root is read from outside."""

    root: Node
    head: Node | None = None
    links: list[Node] = field(default_factory=list)  # from the root backwards
    operands: set[Value] = field(default_factory=set)

    def admit(self, node: Node) -> bool:
        """Add `node` if there is room."""
        operands = self.operands.difference(node.outputs).union(x for x in node.inputs if x.scalar is None)
        if len(self.links) == MOST_LINKS or len(operands) > MOST_OPERANDS:
            return False
        self.links.append(node)
        self.operands = operands
        return True


def fuse(graph: Graph) -> Graph:
    nodes = graph.live_nodes()
    readers = graph.readers()
    # Where several heads feed one group, regrouping leaves each the links that follow from it and from no later one.
    groups = _group(nodes, readers, _latest_heads(nodes, readers, _group(nodes, readers, {})))
    renamed: dict[Value, Value] = {}

    def emit(target: Graph, node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        renamed.update(zip(node.inputs, operands, strict=True))
        group = groups.get(node)
        if group is None:
            return target.apply(op, operands)
        if node is not group.root:
            return node.outputs  # a stand-in, which only the group reads
        parts = ([group.head] if group.head else []) + group.links[::-1]
        target.origin = tuple(dict.fromkeys(origin for part in parts for origin in part.origin))
        fused, inputs = _as_op(group)
        return target.apply(fused, [renamed[value] for value in inputs])

    return graph.rebuild(emit)


def _group(nodes: list[Node], readers: Readers, heads: Mapping[Node, Node]) -> dict[Node, Group]:
    """The group of each elementwise node, and of each head that carries one."""
    groups: dict[Node, Group] = {}
    for node in reversed(nodes):
        head = heads.get(node)
        if type(node.op) is Elementwise:
            group = _sole_reader(node, readers, groups)
            if not (group and head in (None, heads.get(group.root)) and group.admit(node)):
                group = Group(node, links=[node], operands={x for x in node.inputs if x.scalar is None})
            groups[node] = group
        elif head and (group := _sole_reader(node, readers, groups)) and heads[group.root] is node:
            group.head = node
            groups[node] = group
    return groups


def _sole_reader(node: Node, readers: Readers, groups: Mapping[Node, Group]) -> Group | None:
    """The group whose links alone read the result of `node`, and at its own shape."""
    result = node.outputs[0]
    group, *others = {
        groups[reader] if reader and type(reader.op) is Elementwise else None for reader in readers[result]
    }
    return group if group and not others and group.root.outputs[0].shape == result.shape else None


def _latest_heads(nodes: list[Node], readers: Readers, groups: Mapping[Node, Group]) -> dict[Node, Node]:
    """For each node, the last head that reaches it without leaving its group. A head reaches itself."""
    heads: dict[Node, Node] = {}
    positions = {node: position for position, node in enumerate(nodes)}
    for node in nodes:
        if node.op.takes_post_ops and _sole_reader(node, readers, groups):
            heads[node] = node
        elif node in groups:
            inside = (x.node for x in node.inputs if x.node in heads and groups.get(x.node) in (None, groups[node]))
            if head := max((heads[source] for source in inside), key=positions.__getitem__, default=None):
                heads[node] = head
    return heads


def _as_op(group: Group) -> tuple[Fused, list[Value]]:
    """The op that does a group's work, and its inputs."""
    head = group.head
    links = group.links[::-1]
    start = list(head.outputs) if head else []
    results = [link.outputs[0] for link in links]
    running = {*start, *results}
    operands = list(dict.fromkeys(x for link in links for x in link.inputs if x not in running))
    numbers = {value: number for number, value in enumerate(start + operands + results)}
    chain = []
    for link in links:
        assert isinstance(link.op, Elementwise)
        # Kernels look for the running value first.
        inputs = sorted(link.inputs, key=lambda x: x not in running) if link.op.formula.commutes else link.inputs
        chain.append(Link(link.op, tuple(numbers[x] for x in inputs)))
    if head is None:
        return Fused(None, 0, tuple(chain)), operands
    return Fused(head.op, len(head.inputs), tuple(chain)), [*head.inputs, *operands]


def declined_fusions(graph: Graph) -> dict[Node, str]:
    """For each chain of an optimised graph that has no head though one feeds it, the reason."""
    readers = graph.readers()
    reasons = {}
    for node in graph.live_nodes():
        if isinstance(node.op, Fused) and node.op.head is None:
            for x in node.inputs:
                head = x.op.head if isinstance(x.op, Fused) else x.op
                if head is None or not head.takes_post_ops:
                    continue
                if x.shape != node.outputs[0].shape:
                    reasons[node] = f"it is wider than the result of {head.name}"
                elif any(reader is not node for reader in readers[x]):
                    reasons[node] = f"the result of {head.name} is needed elsewhere too"
                else:
                    reasons[node] = f"the chain of {head.name} is full"
    return reasons
