"""Einstein summation and its kin, as transposes, sums and matrix products taken from left to right."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.graph import Value
from graphexec.ops import reductions
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.movement import iota, take
from graphexec.ops.operands import Operand, promote
from graphexec.ops.views import broadcast_to, moveaxis, reshape, transpose

Label: TypeAlias = str | int  # a letter, or an axis of the ellipsis counted from its end

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class _Term(NamedTuple):
    value: Value
    labels: list[Label]

    def ordered(self, labels: Sequence[Label]) -> Value:
        return transpose(self.value, [self.labels.index(label) for label in labels])

    def sizes(self, labels: Sequence[Label]) -> list[size.Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def summed_to(self, kept: Collection[Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reductions.reduce("sum", self.value, axes), [label for label in self.labels if label in kept])


def einsum(subscripts: str, *operands: Operand) -> Value:
    equation = subscripts.replace(" ", "")
    left, arrow, right = equation.partition("->")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation) or left.count(",") + 1 != len(operands):
        raise ArgumentError(f"einsum: {subscripts!r} is not an equation for {len(operands)} operands")
    terms = [_parse(text, value) for text, value in zip(left.split(","), promote(*operands), strict=True)]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if isinstance(label, str) and used.count(label) == 1))
    wanted = _labels(right, len({label for label in used if isinstance(label, int)}))
    if len(set(wanted)) != len(wanted) or not set(wanted) <= set(used):
        raise ArgumentError(f"einsum: each output label of {subscripts!r} must occur once, and in an operand")
    result, *rest = _broadcast([_diagonal(term) for term in terms])
    while rest:
        other = rest.pop(0)
        result = _contract(result, other, {*wanted, *(label for term in rest for label in term.labels)})
    return result.summed_to(wanted).ordered(wanted)


def _labels(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _parse(text: str, value: Value) -> _Term:
    labels = _labels(text, value.ndim - len(text.replace("...", "")))
    if len(labels) != value.ndim:
        raise ShapeError(f"einsum: {text!r} does not name the axes of shape {value.shape}")
    return _Term(value, labels)


def _diagonal(term: _Term) -> _Term:
    """The term with each label once."""
    value, labels = term
    for label in dict.fromkeys(labels):
        while len(twins := [axis for axis, other in enumerate(labels) if other == label][:2]) == 2:
            length = value.shape[twins[0]]
            if not size.equal(length, value.shape[twins[1]]):
                raise ShapeError(f"einsum: the axes called {label!r} differ in shape {term.value.shape}")
            first, second = twins
            squares = flatten(moveaxis(value, second, first + 1), first, first + 1)
            value = take(squares, iota(value.graph, length) * (length + 1), first)
            labels = [*labels[:second], *labels[second + 1 :]]
    return _Term(value, labels)


def _broadcast(terms: list[_Term]) -> list[_Term]:
    """The terms with one size for each label."""
    sizes: dict[Label, size.Dim] = {}
    try:
        for value, labels in terms:
            for label, length in zip(labels, value.shape, strict=True):
                (sizes[label],) = size.broadcast_shapes((sizes.get(label, 1),), (length,))
    except ShapeError:
        raise ShapeError(f"einsum: shapes {' and '.join(str(term.value.shape) for term in terms)} do not fit") from None
    return [_Term(broadcast_to(value, [sizes[label] for label in labels]), labels) for value, labels in terms]


def _contract(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))

    def matrices(term: _Term, down: list[Label], across: list[Label]) -> Value:
        shape = (*term.sizes(batch), size.product(term.sizes(down)), size.product(term.sizes(across)))
        return reshape(term.ordered(batch + down + across), shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = left @ right if inner else left * right
    return _Term(reshape(product, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def dot(a: Operand, b: Operand) -> Value:
    left, right = promote(a, b)
    if not (left.ndim and right.ndim):
        return left * right
    if right.ndim <= 2:
        return left @ right
    product = left @ flatten(moveaxis(right, -2, 0), 1)
    return reshape(product, (*left.shape[:-1], *right.shape[:-2], right.shape[-1]))


def outer(a: Operand, b: Operand) -> Value:
    left, right = promote(a, b)
    return reshape(left, (left.size, 1)) * reshape(right, right.size)
