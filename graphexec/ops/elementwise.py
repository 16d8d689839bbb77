"""All elementwise maths is one op, which applies a formula.

A primitive formula has a NumPy function, and each device spells it. A composite formula is a Python
function of values; tracing it gives its reference, its gradient, and its source for each device.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from graphexec.errors import DTypeError
from graphexec.ir.dtypes import (
    BOOL,
    FLOAT32,
    Array,
    DType,
    TensorType,
    as_dtype,
    is_float,
    widen_float,
)
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import broadcast_shapes
from graphexec.ops.operands import Operand, as_value, graph_of, promote, require_one_dtype

# What a formula takes and gives:
#   float: floats -> the same        number: any one dtype -> the same     bits: integers or bool -> the same
#   test: any one dtype -> bool      select: bool, T, T -> T               cast: anything -> the op's dtype
Signature = Literal["float", "number", "bits", "test", "select", "cast"]
FORMULAS: dict[str, Formula] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    name: str
    arity: int
    signature: Signature
    numpy: Callable[..., Any] | None = None
    body: Callable[..., Value] | None = None
    on_sizes: Callable[..., Any] | None = None  # the same on symbolic sizes
    commutes: bool = False
    ulps: float = 0.5  # the float32 kernels' largest error, in units in the last place...
    floor: float = 0  # ...of the result, or of this where the result is smaller

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _formula_named, (self.name,)

    def __call__(self, *operands: Operand) -> Value:
        if len(operands) != self.arity:
            raise DTypeError(f"{self.name} takes {self.arity} arguments, got {len(operands)}")
        if self.signature == "select":
            condition = as_value(graph_of(*operands), operands[0], BOOL)
            choices = list(operands[1:])
            if not any(isinstance(choice, Value) for choice in choices):
                dtype = np.result_type(*choices)
                weak = is_float(dtype) and all(type(choice) in (int, float) for choice in choices)
                choices[0] = as_value(condition.graph, choices[0], FLOAT32 if weak else dtype)
            values = [condition, *promote(*choices)]
        else:
            values = promote(*operands, floating=self.signature == "float")
        return Elementwise(self, BOOL if self.signature == "test" else values[-1].dtype)(*values)


def _formula_named(name: str) -> Formula:
    return FORMULAS[name]


def primitive(name: str, arity: int, signature: Signature, numpy: Callable[..., Any], **traits: Any) -> Formula:
    FORMULAS[name] = Formula(name, arity, signature, numpy, **traits)
    return FORMULAS[name]


def composite(ulps: float, floor: float = 0) -> Callable[[Callable[..., Value]], Formula]:
    """Make a function of float values a formula, which the build turns into one vector kernel."""

    def register(body: Callable[..., Value]) -> Formula:
        name = body.__name__
        FORMULAS[name] = Formula(name, body.__code__.co_argcount, "float", body=body, ulps=ulps, floor=floor)
        return FORMULAS[name]

    return register


class Elementwise(Op):
    """A formula over operands that broadcast. Narrow floats are computed as float32 and rounded once."""

    formula: Formula
    dtype: DType  # of the result

    @property
    def name(self) -> str:
        return self.formula.name

    @property
    def is_composite(self) -> bool:
        return self.formula.body is not None

    def infer(self, *operands: Value) -> TensorType:
        signature = self.formula.signature
        dtype = require_one_dtype(self.name, *operands[signature == "select" :])
        if signature == "bits" and is_float(dtype):
            raise DTypeError(f"{self.name}: expected integers or booleans, got {dtype}")
        if dtype == BOOL and self.name in ("subtract", "negative", "sign"):
            raise DTypeError(f"{self.name}: expected numbers, got booleans; ~ negates them, and ^ tells them apart")
        return TensorType(self.dtype, broadcast_shapes(*(operand.shape for operand in operands)))

    def reference(self, *arrays: Array) -> Array:
        assert self.formula.numpy
        return np.asarray(self.formula.numpy(*map(widen_float, arrays))).astype(self.dtype, copy=False)

    def expand(self, *operands: Value) -> Value:
        assert self.formula.body
        return astype(self.formula.body(*map(widen_float, operands)), self.dtype)

    def fold_sizes(self, *elements: Array) -> Array | None:
        narrows = self.formula is cast and self.dtype.itemsize < 4
        if self.formula.on_sizes is None or narrows:
            return None
        return np.asarray(np.frompyfunc(self.formula.on_sizes, len(elements), 1)(*elements), object)


cast = primitive("cast", 1, "cast", lambda x: x, on_sizes=lambda x: x)


def astype(x: Value, dtype: DTypeLike) -> Value:
    """Convert as NumPy does: floats truncate towards zero, and integers wrap."""
    dtype = as_dtype(dtype)
    return x if x.dtype == dtype else Elementwise(cast, dtype)(x)


def formula_of(value: Value) -> Formula | None:
    op = value.node.op
    return op.formula if type(op) is Elementwise else None
