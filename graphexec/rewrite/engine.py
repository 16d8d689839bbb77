"""Rules, and the pass that applies them.

A pass replays a graph into a `Rewriter`, which tries the rules on each node as it is made. So a rule sees
operands that are rewritten already, and whatever it builds is rewritten in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ops.elementwise import Elementwise, Formula
from graphexec.ops.views import Reshape, View

Kind: TypeAlias = type[Op] | Formula

# A rule takes a node's op, result and operands. It returns what replaces the result, or None to decline.
Rule: TypeAlias = Callable[..., Value | tuple[Value, ...] | None]
AnyRule = TypeVar("AnyRule", bound=Rule)


def kind_of(op: Op) -> Kind:
    return op.formula if type(op) is Elementwise else type(op)


class Rules:
    """A family of rules. Those that apply to a node are tried in the order in which they were added."""

    def __init__(self, *families: "Rules") -> None:
        self._rules: list[tuple[tuple[Kind, ...], Rule]] = [rule for family in families for rule in family._rules]
        self._by_kind: dict[Kind, list[Rule]] = {}

    def on(self, *kinds: Kind) -> Callable[[AnyRule], AnyRule]:
        """Add a rule for some formulas, or for some classes of op with their subclasses."""

        def add(rule: AnyRule) -> AnyRule:
            self._rules.append((kinds, rule))
            return rule

        return add

    def of(self, op: Op) -> list[Rule]:
        kind = kind_of(op)
        if kind not in self._by_kind:
            names: set[Any] = {kind, *type(op).__mro__}
            self._by_kind[kind] = [rule for kinds, rule in self._rules if not names.isdisjoint(kinds)]
        return self._by_kind[kind]


class Rewriter(Graph):
    """The graph that a pass builds."""

    def __init__(self, original: Graph, rules: Rules) -> None:
        super().__init__(original.scope)
        self.kinds: set[Kind] = set()  # of the nodes so far, which tells at once that most patterns cannot match
        self.shared: set[Value] = set()
        self.positions: dict[Node, int] = {}
        self._rules = rules
        self._replacements: dict[Node, tuple[Value, ...]] = {}
        for name, value in original.blank().inputs.items():
            self.add_input(name, value.type)

    def apply(self, op: Op, inputs: Sequence[Value] = ()) -> tuple[Value, ...]:
        results = super().apply(op, inputs)
        node = results[0].node
        if not node.inputs:
            return results
        if node not in self._replacements:
            self._replacements[node] = results
            self.positions[node] = len(self.positions)
            self.kinds.add(kind_of(op))
            for rule in self._rules.of(op):
                if (replacement := rule(op, results[0], *inputs)) is not None:
                    self._replacements[node] = as_tuple(replacement)
                    break
        return self._replacements[node]


def rewrite(graph: Graph, rules: Rules) -> Graph:
    """One pass of `rules` over `graph`."""
    target = Rewriter(graph, rules)
    readers = graph.readers()

    def emit(node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
        results = target.apply(op, operands)
        for old, new in zip(node.outputs, results, strict=True):
            if len(readers[old]) > 1:
                target.shared.update((new, base_of(new)))
        return results

    renamed = graph.replay(target, target.inputs, emit=emit)
    target.outputs = {name: renamed[value] for name, value in graph.outputs.items()}
    return target


def rewriter_of(value: Value) -> Rewriter:
    assert isinstance(value.graph, Rewriter)
    return value.graph


def is_shared(value: Value) -> bool:
    """Whether `value` has several readers, so that replacing one would not free it. A guide to profit only."""
    return value in rewriter_of(value).shared


def base_of(value: Value) -> Value:
    """The tensor whose memory `value` looks at."""
    while type(value.node.op) in (View, Reshape):
        value = value.node.inputs[0]
    return value


def latest(values: Sequence[Value]) -> Value:
    """The value whose elements are computed last."""
    positions = rewriter_of(values[0]).positions
    return max(values, key=lambda value: positions.get(base_of(value).node, -1))
