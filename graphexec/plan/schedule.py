"""The order in which nodes run."""

import networkx as nx

from graphexec.ir.graph import Graph, Node
from graphexec.ir.op import Constant
from graphexec.ir.size import sample


def schedule(graph: Graph) -> list[Node]:
    """The model's own order, except that a node which frees more memory than it takes runs as soon as it can."""
    dag = graph.dag()
    dag.remove_nodes_from([node for node in dag if type(node.op) is Constant])

    def priority(node: Node) -> bool:
        only_here = (value for parent in dag.pred[node] if len(dag.succ[parent]) == 1 for value in parent.outputs)
        return sum(sample(v.type.nbytes) for v in node.outputs) >= sum(sample(v.type.nbytes) for v in only_here)

    return list(nx.lexicographical_topological_sort(dag, key=priority))
