"""Elementwise maths that a primitive applies to its result before storing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import DTypeLike

from graphexec.errors import ArgumentError, Error, UnsupportedError
from graphexec.ir.dtypes import as_dtype
from graphexec.ir.graph import Value
from graphexec.ops.bits import BitCast
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.formulas import leaky_relu, where
from graphexec.primitives.algorithms import BINARY, eltwise_of, look_up

MOST_POST_OPS = 32


class Host(Protocol):
    """The primitive that a post-op is a part of."""

    def operand(self, name: str, given: Any) -> Value:
        """An argument or a constant that broadcasts to the result."""

    def previous(self) -> Value:
        """What the destination holds before the call."""


@dataclass(frozen=True)
class Eltwise:
    algorithm: str
    alpha: float | None = None
    beta: float | None = None

    def apply(self, value: Value, host: Host, name: str) -> Value:
        forward, alpha, beta, *_ = eltwise_of(self.algorithm, self.alpha, self.beta)
        return forward(value, alpha, beta)


@dataclass(frozen=True)
class Sum:
    """Add scale * (what the destination held - zero_point). With a `dtype`, its bits are read as that."""

    scale: float = 1
    zero_point: int = 0
    dtype: DTypeLike | None = None

    def apply(self, value: Value, host: Host, name: str) -> Value:
        held = host.previous()
        if self.dtype is not None and as_dtype(self.dtype) != held.dtype:
            held = BitCast(as_dtype(self.dtype))(held)
        return value + (held.astype(value.dtype) - self.zero_point) * self.scale


@dataclass(frozen=True)
class Binary:
    """Combine with an operand. "select" keeps the value where `condition` is true, and takes the operand elsewhere."""

    algorithm: str
    operand: Any
    name: str | None = None  # of the argument; by default post_op_N, for place N in the chain
    condition: Any = None  # its argument's name ends in _condition

    def apply(self, value: Value, host: Host, name: str) -> Value:
        name = self.name or name
        other = host.operand(name, self.operand).astype(value.dtype)
        if self.algorithm == "select":
            return where(host.operand(f"{name}_condition", self.condition), value, other)
        if self.condition is not None:
            raise ArgumentError('only "select" takes a condition')
        return look_up(BINARY, self.algorithm)(value, other).astype(value.dtype)


@dataclass(frozen=True)
class PRelu:
    weights: Any
    name: str | None = None

    def apply(self, value: Value, host: Host, name: str) -> Value:
        return leaky_relu(value, host.operand(self.name or name, self.weights).astype(value.dtype))


class Formula:
    """A user's own post-op: an elementwise function of the value, and of operands that it takes by name."""

    def __init__(self, function: Callable[..., Value], /, **operands: Any) -> None:
        self.function = function
        self.operands = operands

    def apply(self, value: Value, host: Host, name: str) -> Value:
        operands = {name: host.operand(name, given) for name, given in self.operands.items()}
        result = self.function(value, **operands)
        if not isinstance(result, Value):
            raise ArgumentError(f"the formula must return a value, got {type(result).__name__}")
        graph = value.graph
        for node in set(graph.live_nodes([result])).difference(graph.live_nodes([value, *operands.values()])):
            if node.outputs[0].data and node.outputs[0].ndim:
                raise UnsupportedError("the formula holds an array; give it to Formula as a named operand")
            if node.inputs and not isinstance(node.op, Elementwise):
                raise UnsupportedError(f"the formula uses {node.op.name}, which is not elementwise")
        return result.astype(value.dtype)


PostOp: TypeAlias = Eltwise | Sum | Binary | PRelu | Formula | Callable[[Value], Value]


def apply_post_ops(post_ops: Sequence[PostOp], value: Value, host: Host) -> Value:
    if len(post_ops) > MOST_POST_OPS:
        raise UnsupportedError(f"a chain holds up to {MOST_POST_OPS} post-ops, got {len(post_ops)}")
    for place, post_op in enumerate(post_ops):
        entry = Formula(post_op) if callable(post_op) else post_op
        if not isinstance(entry, Eltwise | Sum | Binary | PRelu | Formula):
            raise ArgumentError(f"post-op {place}: expected a post-op or a function, got {post_op!r}")
        try:
            value = entry.apply(value, host, f"post_op_{place}")
        except Error as error:
            raise type(error)(f"post-op {place}: {error}") from error
    return value
