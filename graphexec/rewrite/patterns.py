"""Rules whose left side is builder code, such as `lambda x: x * sigmoid(x)`.

A pattern is traced once, with a wildcard for each parameter. It matches commutative operands in either
order, a product in any grouping, a division by a constant as a product, and a number to the precision of its
dtype. Its reductions and concatenations match along any one axis, the same for all.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphexec.ir.dtypes import FLOAT32, TensorType, is_float
from graphexec.ir.graph import Graph, Value
from graphexec.ir.op import Input, Op
from graphexec.ops.elementwise import Elementwise, formula_of
from graphexec.ops.formulas import divide, multiply
from graphexec.ops.movement import Concat
from graphexec.ops.reductions import Reduce
from graphexec.rewrite.engine import AnyRule, Kind, Rules, kind_of, rewriter_of

# The value of each wildcard, by name, and under "axis" the axis counted from the end.
Match = dict[str, Any]

# A unit or two in the last place. Patterns hold their numbers as float32, so a float64 one must be equal.
_PRECISION = {"bfloat16": 2**-8, "float16": 2**-10, "float32": 2**-22}


class Pattern:
    def __init__(self, build: Callable[..., Value]) -> None:
        self._build = build

    @functools.cached_property
    def _root(self) -> Value:
        graph = Graph()
        code = self._build.__code__
        names = code.co_varnames[: code.co_argcount]
        return self._build(*(graph.add_input(name, TensorType(FLOAT32, (1,))) for name in names))

    @functools.cached_property
    def _kinds(self) -> set[Kind]:
        return {kind_of(node.op) for node in self._root.graph.live_nodes([self._root]) if node.inputs} - {multiply}

    def matches(self, value: Value) -> Iterator[Match]:
        """Each way in which the float `value` is an instance of this pattern."""
        if self._kinds <= rewriter_of(value).kinds and is_float(value.dtype):
            return _match(self._root, value, {})
        return iter(())


def pattern(rules: Rules, root: Kind, build: Callable[..., Value]) -> Callable[[AnyRule], AnyRule]:
    """Add a rule that takes the wildcards of `build` by name. `root` is the op that `build` applies last."""
    traced = Pattern(build)

    def add(replace: AnyRule) -> AnyRule:
        @rules.on(root, *([divide] if root is multiply else []))
        def rule(op: Op, result: Value, *operands: Value) -> Value | None:
            for match in traced.matches(result):
                replacement = replace(**match)
                if isinstance(replacement, Value) and replacement.type == result.type:
                    return replacement
            return None

        return replace

    return add


def is_number(value: Value, number: float) -> bool:
    scalar = value.scalar
    if scalar is None:
        return False
    exact = number * 2 == round(number * 2)  # halves are exact in every dtype, so anything near is another number
    return bool(scalar == number) if exact else math.isclose(scalar, number, rel_tol=_precision(value))


def _precision(value: Value) -> float:
    return _PRECISION.get(value.dtype.name, 0)


def factors(value: Value) -> Sequence[Value]:
    """The two factors of a product, else none."""
    formula = formula_of(value)
    if formula is multiply:
        return value.node.inputs
    if formula is divide and (divisor := value.node.inputs[1]).scalar:
        return value.node.inputs[0], 1 / divisor
    return ()


def _match(wanted: Value, value: Value, match: Match) -> Iterator[Match]:
    op, found = wanted.node.op, value.node.op
    if type(op) is Input:
        if match.get(op.label, value) is value:
            yield {**match, op.label: value}
    elif wanted.data:
        if is_number(value, wanted.scalar):
            yield match
    elif formula_of(wanted) is multiply:
        parts = _all_factors(wanted)
        for grouping in _factorings(value, len(parts)):
            yield from _match_operands(parts, grouping, match, commutes=True)
    elif kind_of(op) is kind_of(found):
        if isinstance(found, Reduce | Concat):
            axes = found.axes if isinstance(found, Reduce) else (found.axis,)
            axis = axes[0] - value.ndim
            if len(axes) > 1 or match.get("axis", axis) != axis or getattr(op, "kind", 0) != getattr(found, "kind", 0):
                return
            match = {**match, "axis": axis}
        if len(wanted.node.inputs) == len(value.node.inputs):
            commutes = isinstance(op, Elementwise) and op.formula.commutes
            yield from _match_operands(wanted.node.inputs, value.node.inputs, match, commutes)


def _match_operands(wanted: Sequence[Value], values: Sequence[Value], match: Match, commutes: bool) -> Iterator[Match]:
    if not wanted:
        yield match
        return
    for index, value in enumerate(values if commutes else values[:1]):
        for partial in _match(wanted[0], value, match):
            yield from _match_operands(wanted[1:], [*values[:index], *values[index + 1 :]], partial, commutes)


@functools.cache
def _all_factors(wanted: Value) -> list[Value]:
    """The factors of a pattern's product, with the wildcards last, since they rule out the least."""
    if formula_of(wanted) is not multiply:
        return [wanted]
    parts = [part for operand in wanted.node.inputs for part in _all_factors(operand)]
    return sorted(parts, key=lambda part: type(part.op) is Input)


def _factorings(value: Value, count: int) -> Iterator[list[Value]]:
    """Each way to read `value` as a product of `count` factors."""
    if count == 1:
        yield [value]
    elif pair := factors(value):
        for left_count in range(1, count):
            for left in _factorings(pair[0], left_count):
                for right in _factorings(pair[1], count - left_count):
                    yield left + right
