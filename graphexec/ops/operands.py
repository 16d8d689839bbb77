"""How builder functions take their arguments: constants from arrays, one dtype from several, axes from any end."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphexec.errors import DTypeError, ShapeError
from graphexec.ir.dtypes import FLOAT32, DType, is_float, is_integer
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Shape, Size
from graphexec.ir.value import METHODS

Operand: TypeAlias = Any  # a Value, a size, or anything that NumPy makes an array of
Axes: TypeAlias = int | Sequence[int] | None


def graph_of(*operands: Operand) -> Graph:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.graph
    raise DTypeError("expected a value of a graph among the arguments; wrap an array with Graph.constant")


def as_value(graph: Graph, operand: Operand, dtype: DType | None = None) -> Value:
    if not isinstance(operand, Value):
        if not isinstance(operand, Size):
            try:
                with np.errstate(over="ignore"):
                    return graph.constant(operand, dtype)
            except OverflowError:
                raise DTypeError(f"{dtype} cannot hold {operand}") from None
        operand = graph.sizes(operand)
    return operand if dtype is None or operand.dtype == dtype else METHODS["astype"](operand, dtype)


def taking_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """If the first argument must be a value, let it be an array beside some other value, and refuse it otherwise."""
    if next(iter(getattr(function, "__annotations__", {}).values()), None) is not Value:
        return function

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if arguments and not isinstance(arguments[0], Value):
            arguments = (as_value(graph_of(*arguments, *options.values()), arguments[0]), *arguments[1:])
        return function(*arguments, **options)

    return call


def promote(*operands: Operand, floating: bool = False) -> list[Value]:
    """Values of one dtype. A constant takes the values' dtype unless it is of a wider kind.

    So a float64 array does not drag a float32 network into float64. Integers that must become floats
    become float32, as in PyTorch.
    """
    graph = graph_of(*operands)
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Value)}
    dtypes = set(filter(is_float, dtypes)) or dtypes
    try:
        dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
    except TypeError:
        raise DTypeError(f"{' and '.join(sorted(map(str, dtypes)))} have no common dtype") from None
    for operand in operands:
        if not is_float(dtype) and not isinstance(operand, Value):
            own = np.asarray(0 if isinstance(operand, Size) else operand).dtype
            floating = floating or is_float(own)
            dtype = own if dtype.kind == "b" and is_integer(own) else dtype
    if floating and not is_float(dtype):
        dtype = FLOAT32
    return [as_value(graph, operand, dtype) for operand in operands]


def integer(number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise DTypeError(f"expected an integer, got {number!r}") from None


def sizes_of(sizes: Any) -> Shape:
    """One size, or a sequence or an array of them."""
    several = isinstance(sizes, Sequence) or (isinstance(sizes, np.ndarray) and sizes.ndim)
    return tuple([n if isinstance(n, int | Size) else integer(n) for n in (sizes if several else [sizes])])


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= integer(axis) < rank:
        raise ShapeError(f"axis {axis} is out of range for {rank} dimensions")
    return int(axis) % rank


def axes_of(axes: Axes, rank: int) -> tuple[int, ...]:
    """Sorted and non-negative. None means all."""
    if axes is None:
        return tuple(range(rank))
    result = sorted(axis_of(axis, rank) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(result)) != len(result):
        raise ShapeError(f"axes {axes} name an axis twice")
    return tuple(result)


def require_one_dtype(name: str, *values: Value) -> DType:
    if any(value.dtype != values[0].dtype for value in values):
        raise DTypeError(f"{name}: expected one dtype, got {' and '.join(str(value.dtype) for value in values)}")
    return values[0].dtype
