"""The order in which nodes run."""

from collections import Counter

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

    waits = {node: can_wait(node) for node in nodes}
    if not _overtakes(parents, waits):
        return nodes
    import networkx as nx  # it takes a tenth of a second, which most models need not spend

    dag = graph.dag()
    dag.remove_nodes_from([node for node in dag if node not in waits])
    return list(nx.lexicographical_topological_sort(dag, key=waits.__getitem__))


def _bytes_of(node: Node) -> int:
    return sum(sample(value.type.nbytes) for value in node.outputs)


def _overtakes(parents: dict[Node, set[Node]], waits: dict[Node, bool]) -> bool:
    """Whether a node that frees memory is ready before an earlier one that can wait."""
    places: dict[Node, int] = {}
    last_waiting = -1
    for place, node in enumerate(waits):
        places[node] = place
        if waits[node]:
            last_waiting = place
        elif max(places[parent] for parent in parents[node]) < last_waiting:
            return True
    return False
