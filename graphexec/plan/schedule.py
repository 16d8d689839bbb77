"""The order in which nodes run."""

import heapq
from collections import Counter
from graphlib import TopologicalSorter

from graphexec.ir.graph import Graph, Node
from graphexec.ir.op import Constant, Input
from graphexec.ir.size import sample


def schedule(graph: Graph) -> list[Node]:
    """The model's own order, except that a node which frees more memory than it takes runs as soon as it can."""
    nodes = [node for node in graph.live_nodes() if type(node.op) is not Constant]
    parents = {node: {value.node for value in node.inputs if type(value.node.op) is not Constant} for node in nodes}
    children = Counter(parent for each in parents.values() for parent in each)

    def can_wait(node: Node) -> bool:
        freed = (parent for parent in parents[node] if children[parent] == 1 and type(parent.op) is not Input)
        return _bytes_of(node) >= sum(map(_bytes_of, freed))

    ranks = {node: (can_wait(node), place) for place, node in enumerate(nodes)}
    sorter = TopologicalSorter(parents)  # networkx would add a tenth of a second and 12 MB to every process
    sorter.prepare()
    ready: list[tuple[bool, int]] = []
    order: list[Node] = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, ranks[node])
        _, place = heapq.heappop(ready)
        order.append(nodes[place])
        sorter.done(nodes[place])
    return order


def _bytes_of(node: Node) -> int:
    return sum(sample(value.type.nbytes) for value in node.outputs)
