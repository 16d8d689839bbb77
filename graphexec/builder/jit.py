"""A function of values as a function of arrays. It is traced with its sizes left open, and again if a guard fails."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from graphexec.builder.pytrees import Outline, put_together, take_apart
from graphexec.builder.recording import Recording
from graphexec.builder.sizes import UserScope
from graphexec.errors import DTypeError, Error, UnsupportedError
from graphexec.ir import size
from graphexec.ir.callers import by_spelling
from graphexec.ir.dtypes import Array, TensorType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Dim, Size
from graphexec.ir.source import TensorInfo
from graphexec.model import Model
from graphexec.ops.operands import as_value
from graphexec.plan.device import Precision

Function = Callable[..., Any]

_MOST_SIGNATURES = 64
_MOST_RECORDINGS = 16
# Which axes to fix, by axis and rank, in the order tried. Code such as `x.shape[-1] ** 0.5` needs a real number.
_FIXINGS: list[Callable[[int, int], bool]] = [
    lambda axis, rank: False,
    lambda axis, rank: axis == rank - 1,
    lambda axis, rank: axis > 0 or rank == 1,
    lambda axis, rank: True,
]


class FunctionSource:
    """A function at one signature: the dtypes and ranks of its arrays, and the values of its other arguments."""

    def __init__(self, function: Function, arguments: Outline, arrays: Sequence[Array]) -> None:
        self._function = function
        self._arguments = arguments
        self._fixings = _FIXINGS
        self.inputs = [TensorInfo(f"array {n}", x.dtype, (None,) * x.ndim) for n, x in enumerate(arrays)]
        recording, self.results = self._record([array.shape for array in arrays])
        self.outputs = [TensorInfo(name, value.dtype, None) for name, value in recording.outputs.items()]
        self._recordings = [recording]

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        actual = {f"{name}[{axis}]": n for name, x in graph.inputs.items() for axis, n in enumerate(x.shape)}

        def real(length: Size) -> Dim:
            return size.resolve(size.substitute(length, lambda symbol: actual[symbol.name]))

        def fits(recording: Recording) -> bool:
            return all(guard.holds(lambda symbol: size.sample(actual[symbol.name])) for guard in recording.scope.guards)

        recording = next(filter(fits, self._recordings), None)
        if recording is None:
            recording, results = self._record([tuple(map(size.sample, x.shape)) for x in graph.inputs.values()])
            dtypes = [value.dtype for value in recording.outputs.values()]
            if results != self.results or dtypes != [info.dtype for info in self.outputs]:
                raise UnsupportedError("jit: the number, nesting and dtypes of the results cannot depend on sizes")
            self._recordings = [recording, *self._recordings][:_MOST_RECORDINGS]
        for margin, relation in list(recording.scope.guards):  # asking makes each a guard of the plan too
            (size.less if relation == ">=" else size.equal)(real(margin), 0)
        renamed = recording.replay(graph, graph.inputs, map_size=real)
        return {name: renamed[recording.outputs[name]] for name in outputs}

    def _record(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Recording, Outline]:
        """An error that is the user's own comes out of the last attempt, whose sizes are all plain numbers."""
        for place, fixes in enumerate(self._fixings[:-1]):
            try:
                recorded = self._attempt(shapes, fixes)
            except Exception as error:
                if not _may_want_a_number(error):
                    raise
            else:
                self._fixings = self._fixings[place:]
                return recorded
        return self._attempt(shapes, self._fixings[-1])

    def _attempt(
        self, shapes: Sequence[tuple[int, ...]], fixes: Callable[[int, int], bool]
    ) -> tuple[Recording, Outline]:
        scope = UserScope()
        graph = Recording(scope)
        for info, shape in zip(self.inputs, shapes, strict=True):
            _add_input(graph, info, shape, fixes)
        positional, named = put_together(self._arguments, iter(list(graph.inputs.values())))
        try:
            returned = self._function(*positional, **named)
        finally:
            scope.close()
        tensors: list[Any] = []
        results = take_apart(returned, _is_result, tensors)
        graph.outputs = {f"result {place}": as_value(graph, tensor) for place, tensor in enumerate(tensors)}
        if any(value.graph is not graph for value in graph.outputs.values()):
            raise UnsupportedError("jit: the function returns a value of another graph")
        return graph, results


@by_spelling
def _add_input(graph: Graph, info: TensorInfo, shape: tuple[int, ...], fixes: Callable[[int, int], bool]) -> None:
    symbols = [graph.scope.symbol(f"{info.name}[{axis}]", length) for axis, length in enumerate(shape)]
    sizes = (size.specialise(n) if fixes(axis, len(shape)) else n for axis, n in enumerate(symbols))
    graph.add_input(info.name, TensorType(info.dtype, tuple(sizes)))


def _may_want_a_number(error: Exception) -> bool:
    """Whether code fails so on a symbol in a number's place. Subclasses are others' own, such as a timeout's."""
    return isinstance(error, Error) or type(error) in (TypeError, AttributeError, AssertionError)


def _is_argument(item: Any) -> bool:
    return hasattr(item, "__array__") and not isinstance(item, type)


def _is_result(item: Any) -> bool:
    return _is_argument(item) or isinstance(item, int | float | Size)


def jit(
    function: Function | None = None,
    /,
    *,
    device: str = "cpu",
    precision: Precision = "float32",
    threads: int | None = None,
) -> Function:
    """Compile a function of values into one of arrays. The options are those of `compile`.

    Arrays may be nested in tuples, lists and dicts. Any other argument is fixed: a new value is a new trace.
    """
    if function is None:
        return functools.partial(jit, device=device, precision=precision, threads=threads)
    models: dict[Hashable, tuple[Model, Outline]] = {}

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        tensors: list[Any] = []
        arguments = take_apart((positional, named), _is_argument, tensors)
        if Value in map(type, tensors):  # called while another graph is built
            return function(*positional, **named)
        arrays = [np.asarray(tensor) for tensor in tensors]
        signature = arguments, *[(array.dtype, array.ndim) for array in arrays]
        try:
            compiled = models.get(signature)
        except TypeError as error:
            raise DTypeError(f"jit: an argument is neither an array nor a fixed value ({error})") from None
        if compiled is None:
            source = FunctionSource(function, arguments, arrays)
            compiled = models[signature] = Model(source, device, precision, threads), source.results
            for oldest in list(models)[:-_MOST_SIGNATURES]:
                models.pop(oldest, None)
        model, results = compiled
        feeds = {info.name: array for info, array in zip(model.inputs, arrays, strict=True)}
        return put_together(results, iter(model.run(feeds).values()))

    return call
