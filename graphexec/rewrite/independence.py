"""Proves from a model's graph that each row of its outputs depends on the same row of its inputs, and on no other.

The model is traced with one size that varies, the count of rows. Each value must then either know nothing of the rows,
or hold them along the one axis whose size has that count as a factor. No op may work along that axis.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from graphexec.errors import Error
from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Input
from graphexec.ir.size import Size
from graphexec.ir.source import Source
from graphexec.ops.backward.pool import MaxPoolIndices
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Pad, Take
from graphexec.ops.ordering import Accumulate, ArgReduce, Sort, TopK
from graphexec.ops.random import Draw
from graphexec.ops.reductions import Reduce
from graphexec.ops.rnn import Recurrence
from graphexec.ops.scatter import Scatter, TakeAlong
from graphexec.ops.views import Reshape, View
from graphexec.ops.windows import Conv, Pool
from graphexec.rewrite import device
from graphexec.rewrite.engine import rewrite


class _Rows(NamedTuple):
    """Position `p` along `axis` belongs to row `p // stride % count`."""

    axis: int
    stride: int


class _Unproved(Exception):
    pass


def dependence(source: Source, shapes: Sequence[tuple[int, ...]], counts: Collection[int]) -> str | None:
    """What keeps inputs of these shapes from being run in batches of each of `counts` rows; None if nothing does."""
    graph = Graph()
    count = graph.scope.symbol("rows", next(shape[0] for shape in shapes if shape))
    for info, shape in zip(source.inputs, shapes, strict=True):
        graph.add_input(info.name, TensorType(info.dtype, (count, *shape[1:]) if shape else ()))
    try:
        graph.outputs = dict(source.trace(graph, [info.name for info in source.outputs]))
        graph = rewrite(graph, device.rules(lambda node: isinstance(node.op, Elementwise | Recurrence)))
        if not all(_guards_hold(graph, rows) for rows in counts):
            return "what it computes depends on the number of rows"
        _follow_rows(graph, count)
    except (_Unproved, Error) as error:
        return str(error)
    return None


def _guards_hold(graph: Graph, rows: int) -> bool:
    return all(guard.holds(lambda symbol: rows) for guard in graph.scope.guards)


def _follow_rows(graph: Graph, count: Size) -> None:
    places: dict[Value, _Rows] = {}
    for node in graph.live_nodes():
        operands = {index: places[x] for index, x in enumerate(node.inputs) if x in places}
        for result in node.outputs:
            if operands or not node.op.is_static or isinstance(node.op, Draw):
                if (place := _place(node, result, operands, count)) is None:
                    raise _Unproved(f"{node.label} may mix rows")
                places[result] = place
    for name, value in graph.outputs.items():
        if value not in places or value.shape[0] != count:
            raise _Unproved(f'output "{name}" has no row for each row of the inputs')


def _place(node: Node, result: Value, operands: Mapping[int, _Rows], count: Size) -> _Rows | None:
    """Where the rows lie in `result`, given where they lie in those operands that hold them."""
    op = node.op
    varying = [axis for axis, length in enumerate(result.shape) if isinstance(length, Size)]
    if len(varying) != 1 or not isinstance(multiple := result.shape[varying[0]] // count, int):
        return None
    (axis,) = varying
    if not multiple or result.shape[axis] != multiple * count:
        return None
    if isinstance(op, Input):
        return _Rows(axis, 1)
    if isinstance(op, Reshape):
        return _reshaped(node.inputs[0], operands[0], result, axis, multiple) if operands else None
    if isinstance(op, View):
        return _viewed(node.inputs[0], operands.get(0), op, axis, multiple)
    if not op.is_static or any(place.axis not in _free_axes(node, index) for index, place in operands.items()):
        return None
    if isinstance(op, TakeAlong | Scatter) and len(operands) < len(node.inputs):
        return None  # a row's position would choose from the other operand
    strides = {place.stride for place in operands.values()}
    return _Rows(axis, *strides) if len(strides) == 1 else None


def _reshaped(x: Value, place: _Rows, result: Value, axis: int, multiple: int) -> _Rows | None:
    elements = place.stride * size.sample(size.product(x.shape[place.axis + 1 :]))  # from one row to the next
    inner = size.sample(size.product(result.shape[axis + 1 :]))
    if not elements or not inner or elements % inner or multiple % (elements // inner):
        return None
    return _Rows(axis, elements // inner)


def _viewed(x: Value, place: _Rows | None, op: View, axis: int, multiple: int) -> _Rows | None:
    walk = op.walks[axis]
    if not size.is_static(op.starts):
        return None
    if place is None:  # every row gets the same
        return _Rows(axis, multiple) if walk.source is None else None
    is_whole = walk == (place.axis, x.shape[place.axis], 1) and op.starts[place.axis] == 0
    return _Rows(axis, place.stride) if is_whole else None


def _free_axes(node: Node, index: int) -> Collection[int]:
    """The axes of an operand whose positions the op keeps apart, and treats alike."""
    op = node.op
    axes = set(range(node.inputs[index].ndim))
    match op:
        case Elementwise():
            return axes
        case MatMul():
            return axes - {len(axes) - 1 - index}
        case Reduce():
            return axes - set(op.axes)
        case Take() if index == 1:
            return axes
        case Take() | Concat() | ArgReduce() | Accumulate() | TakeAlong() | Scatter():
            return axes - {op.axis}
        case TopK() | Sort():
            return axes - {len(axes) - 1}
        case Pad():
            return {axis for axis in axes if op.widths[axis] == (0, 0)}
        case Conv() | Pool() | MaxPoolIndices() if index == 0:
            return {0}
        case Recurrence():
            return {0: {1}, 1: set(), 2: {0}, 3: set()}.get(index, {1})
    return set()
