"""Draws a graph as SVG, from the top down.

A node keeps its column until its last reader, as a branch does in a drawing of git history. So edges run down empty
columns and never through a node, and the layout takes one pass.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape

import networkx as nx

from graphexec.ir.graph import Graph, Node
from graphexec.ir.op import Constant, Input, Sizes
from graphexec.ir.size import Dim, sample
from graphexec.support.text import printable, shape_text

_WIDTH, _HEIGHT, _COLUMN, _ROW = 172, 36, 182, 56  # pixels
_MOST_LETTERS = 25  # that fit in a box
_FILLS = {"end": "#dff0d8", "product": "#d6e6fa", "other": "#f1f1f1"}

Place = tuple[int, int]  # of a box's top left corner


def draw(graph: Graph, at_samples: bool = False) -> str:
    """Constants are left out; hovering over a node lists them. Sizes are symbols, unless `at_samples`."""
    dag = _boxes(graph, sample if at_samples else str)
    places = _lay_out(dag)
    width, height = (max((place[axis] for place in places.values()), default=0) for axis in (0, 1))
    edges = "".join(_edge(places[source], places[target]) for source, target in dag.edges)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width + _COLUMN}" height="{height + _ROW}"'
        ' font-family="sans-serif" font-size="11" text-anchor="middle"><rect width="100%" height="100%" fill="white"/>'
        f'<path d="{edges}" fill="none" stroke="#888"/>'
        f"{''.join(_box(places[key], **box) for key, box in dag.nodes(data=True))}</svg>"
    )


def _boxes(graph: Graph, spell: Callable[[Dim], object]) -> nx.DiGraph:
    def types(node: Node) -> str:
        return ", ".join(f"{value.dtype} {shape_text(map(spell, value.shape))}" for value in node.outputs)

    def details(node: Node) -> Iterator[str]:
        yield f"{node.op.name} -> {types(node)}"
        yield from (f"constant {types(value.node)}" for value in node.inputs if value.data)
        yield from map(str, node.origin)

    dag = graph.dag()
    dag.remove_nodes_from([node for node in dag if isinstance(node.op, Constant | Sizes)])
    for node in list(dag):
        if isinstance(node.op, Input):
            dag.add_node(node, title=node.op.label, subtitle=types(node), hint=[node.op.label, types(node)], kind="end")
        else:
            head = getattr(node.op, "head", None) or node.op
            kind = "product" if head.takes_post_ops else "other"
            dag.add_node(node, title=node.op.name, subtitle=types(node), hint=list(details(node)), kind=kind)
    for name, value in graph.outputs.items():
        dag.add_node(name, title=name, subtitle="output", hint=[name], kind="end")
        if value.node in dag:
            dag.add_edge(value.node, name)
    return dag


def _rows(dag: nx.DiGraph) -> dict[object, int]:
    """Each node sinks to just above its first reader, which keeps edges short."""
    rows = {key: row for row, keys in enumerate(nx.topological_generations(dag)) for key in keys}
    for key in reversed(rows):
        rows[key] = min((rows[reader] - 1 for reader in dag.succ[key]), default=rows[key])
    return rows


def _lay_out(dag: nx.DiGraph) -> dict[object, Place]:
    rows = _rows(dag)
    columns = dict[object, int]()
    by_row = defaultdict[int, list[object]](list)
    released = defaultdict[int, list[int]](list)
    for key in dag:
        by_row[rows[key]].append(key)
    free = list(range(len(dag)))  # a heap
    for row in sorted(by_row):
        for column in released.pop(row, ()):
            heapq.heappush(free, column)
        for key in sorted(by_row[row], key=lambda key: min(map(columns.__getitem__, dag.pred[key]), default=len(dag))):
            columns[key] = heapq.heappop(free)
            released[max(map(rows.__getitem__, dag.succ[key]), default=row + 1)].append(columns[key])
    return {key: (6 + columns[key] * _COLUMN, 12 + rows[key] * _ROW) for key in dag}


def _edge(source: Place, target: Place) -> str:
    start, end, gap = source[0] + _WIDTH // 2, target[0] + _WIDTH // 2, _ROW - _HEIGHT
    bend = target[1] - gap // 2
    return f"M{start} {source[1] + _HEIGHT}V{target[1] - gap}C{start} {bend} {end} {bend} {end} {target[1]}"


def _box(place: Place, title: str, subtitle: str, hint: list[str], kind: str) -> str:
    def fitted(text: str) -> str:
        text = printable(text)
        return escape(text if len(text) <= _MOST_LETTERS else f"{text[: _MOST_LETTERS - 1]}…")

    lines = "\n".join(escape(printable(line)) for line in hint)
    return (
        f'<g transform="translate{place}"><title>{lines}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="{_FILLS[kind]}" stroke="#999"/>'
        f'<text x="{_WIDTH // 2}" y="15" fill="#111">{fitted(title)}</text>'
        f'<text x="{_WIDTH // 2}" y="29" fill="#555" font-size="10">{fitted(subtitle)}</text></g>'
    )
