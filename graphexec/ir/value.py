"""A tensor in a graph, and the node that makes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphexec.errors import DTypeError, UnsupportedError
from graphexec.ir.callers import by_spelling
from graphexec.ir.data import Data
from graphexec.ir.dtypes import Array, TensorType
from graphexec.ir.op import Constant, Op, Sizes
from graphexec.ir.size import Dim, product, specialise

if TYPE_CHECKING:
    from graphexec.ir.graph import Graph

# The function behind each operator and method of Value, by name. `graphexec.ops` fills it.
METHODS: dict[str, Callable[..., Value]] = {}
MOST_SYMBOLIC_ELEMENTS = 64  # a pads tensor of the highest rank has as many


class Node:
    """One application of an op. It is immutable: a pass builds a new graph."""

    __slots__ = ("graph", "inputs", "op", "origin", "outputs")

    def __init__(self, graph: Graph, op: Op, inputs: tuple[Value, ...], types: tuple[TensorType, ...]) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.origin = graph.origin
        self.outputs = tuple([Value(self, index, type_) for index, type_ in enumerate(types)])

    @property
    def label(self) -> str:
        """What an error calls it."""
        return str(self.origin[0]) if self.origin else self.op.name

    def __repr__(self) -> str:
        return f"<{self.op.name} -> {', '.join(str(value.type) for value in self.outputs)}>"


def _method(name: str) -> Callable[..., Value]:
    return lambda *arguments, **options: METHODS[name](*arguments, **options)


def _reflected(name: str) -> Callable[..., Value]:
    return lambda value, other: METHODS[name](other, value)


class Value:
    """A tensor with a dtype and a symbolic shape. As in NumPy, `==` is elementwise: compare values with `is`."""

    __slots__ = ("data", "dtype", "graph", "index", "node", "op", "shape", "type")

    def __init__(self, node: Node, index: int, type_: TensorType) -> None:
        self.node = node
        self.index = index
        self.type = type_
        self.graph = node.graph
        self.dtype, self.shape = type_
        self.op = op = node.op
        self.data: Data | None = op.data if type(op) is Constant else None  # the contents of a constant

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def scalar(self) -> Any:
        """The Python number in a constant of one element, else None."""
        data = self.data
        return data.array().item() if data and data.size == 1 else None

    @property
    def elements(self) -> Array | None:
        """An object array of sizes, for a small integer or boolean tensor that the input shapes decide."""
        op = self.node.op
        if type(op) is Sizes:
            return np.array(op.elements, object).reshape(op.shape)
        if type(op) is Constant and self.dtype.kind in "biu" and op.data.size <= MOST_SYMBOLIC_ELEMENTS:
            return op.data.array().astype(object)
        return None

    @property
    def T(self) -> Value:
        return self.transpose()

    @property
    def mT(self) -> Value:
        return self.swapaxes(-1, -2)

    @by_spelling
    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a value with no axes has no length")
        return specialise(self.shape[0])

    def __iter__(self) -> Iterator[Value]:
        return (self[position] for position in range(len(self)))

    def __pos__(self) -> Value:
        return self

    def __repr__(self) -> str:
        return f"<Value {self.type} from {self.op.name}>"

    def __bool__(self) -> NoReturn:
        raise DTypeError("a value has no truth value until the graph runs; use where() to choose by data")

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise DTypeError("a value has no contents until the graph runs")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Value:
        if method != "__call__" or options:
            raise UnsupportedError(f"on a value, {ufunc.__name__} takes only operands, and cannot write to an array")
        return self.__array_function__(ufunc, (), operands, {})

    def __array_function__(self, function: Any, types: object, arguments: Any, options: Any) -> Value:
        """NumPy's functions build their namesakes."""
        if function.__name__ not in METHODS:
            raise UnsupportedError(f"graphexec has no function {function.__name__}")
        return METHODS[function.__name__](*arguments, **options)

    __hash__ = object.__hash__
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rshift__ = _method("left_shift"), _method("right_shift")
    __lt__, __gt__ = _method("less"), _reflected("less")
    __le__, __ge__ = _method("less_equal"), _reflected("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    __getitem__ = _method("index")
    astype, clip, round = map(_method, ["astype", "clip", "round"])
    reshape, transpose, swapaxes = map(_method, ["reshape", "transpose", "swapaxes"])
    flatten, ravel, squeeze, repeat, take = map(_method, ["flatten", "ravel", "squeeze", "repeat", "take"])
    sum, mean, prod, var, std, cumsum = map(_method, ["sum", "mean", "prod", "var", "std", "cumsum"])
    max, min, argmax, argmin, any, all = map(_method, ["max", "min", "argmax", "argmin", "any", "all"])
