"""Softmax, the norms of rows, and reductions. In each, a power of two of threads, the lanes, share one result."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphexec.ir.dtypes import BOOL, FLOAT32, INT64, TensorType
from graphexec.ir.size import Dim, ceil_div, less
from graphexec.opencl.formulas import literal
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.source import Constants, c_type
from graphexec.opencl.store import Store, is_whole_vectors, store
from graphexec.ops.formulas import isnan, where
from graphexec.ops.movement import iota
from graphexec.ops.norms import LayerNorm, RMSNorm, Softmax
from graphexec.ops.ordering import Accumulate, ArgReduce
from graphexec.ops.reductions import Reduce, identity
from graphexec.ops.views import reshape
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.movement import around
from graphexec.plan.reductions import densely, passes
from graphexec.plan.tensor import Tensor

_PIECES_FOR_A_LANE = 4  # loads in flight for each thread
_KEPT = (1, 4, 16)  # pieces of a row that a lane may hold in registers
_LONGEST_FOR_A_LANE = 256  # elements; also bounds the error of a lane's plain sum
_COMBINATIONS = {"sum": "SUM", "mean": "SUM", "prod": "PRODUCT", "max": "MAXIMUM", "min": "MINIMUM"}


def lanes_for(count: int, each: int, most: int) -> int:
    """The least power of two, up to `most`, whose lanes cover `count` things with `each` for a lane."""
    return min(1 << ((count - 1) // each).bit_length(), most)


@takes_post_ops
def lower_norm(planner: OpenClPlanner, op: Softmax | LayerNorm | RMSNorm, call: Call) -> None:
    call.require(FLOAT32)
    planner.check_post_ops(call)
    if isinstance(op, Softmax):
        kind = "LOG_SOFTMAX" if op.log else "SOFTMAX"
        epsilon = 0.0
    else:
        kind = "LAYER" if isinstance(op, LayerNorm) else "RMS"
        epsilon = op.epsilon
    x = planner.rows(call.inputs[0])
    rows, columns = x.shape
    width = 4 if is_whole_vectors(x, 4) else 1
    pieces = magnitude(columns // width)
    is_crowded = magnitude(rows) > 8 * planner.engine.units
    lanes = lanes_for(pieces, _PIECES_FOR_A_LANE if is_crowded else 1, planner.threads)
    kept = next((count for count in _KEPT if not less(count * lanes, columns // width)), 0)
    team = {"LANES": lanes, "SPACING": 1, "KEPT": kept}
    planner.launch(
        "norm",
        "norm",
        ceil_div(rows, planner.threads // lanes),
        {"KIND": kind, **team, "Number": "float", "Piece": c_type(FLOAT32, width)},
        planner.finish(call, FLOAT32, width),
        x=x,
        stride=x.strides[0],
        rows=rows,
        columns=columns,
        epsilon=float(epsilon),
    )


class _Pass(NamedTuple):
    """It reduces each piece of the middle axis of (outer, length, inner)."""

    outer: Dim
    length: Dim
    inner: Dim
    piece: Dim
    pieces: Dim
    divisor: Dim  # of a mean
    lanes: int
    spacing: int  # the threads from one lane to the next, which take neighbours on the inner axis


@takes_post_ops
def lower_reduce(planner: OpenClPlanner, op: Reduce, call: Call) -> None:
    call.require(*planner.numbers, BOOL)
    planner.check_post_ops(call)
    (value,) = call.inputs
    if (op.kind == "mean" and value.dtype.kind != "f") or (op.kind == "sum" and value.dtype == BOOL):
        raise Declined(f"no kernel for the {op.kind} of {value.dtype}")

    x, order = densely(planner, value)
    *earlier, last = (each for sizes in passes(op, value.shape, order) for each in _in_pieces(planner, *sizes))
    for each in earlier:
        out = planner.scratch(TensorType(x.dtype, (each.outer * each.pieces * each.inner,)))
        _emit(planner, op, x, each, store((), x.dtype, [], out, 1, planner.engine.has_doubles))
        x = out
    _emit(planner, op, x, last, planner.finish(call, x.dtype, 1, order))


def _in_pieces(planner: OpenClPlanner, outer: Dim, length: Dim, inner: Dim) -> Iterator[_Pass]:
    """Neighbours read whole cache lines, unless that would leave much of the device idle."""
    wanted = lanes_for(magnitude(length), _PIECES_FOR_A_LANE, planner.threads)
    spacing = lanes_for(magnitude(inner), 1, min(32, planner.threads))
    per_unit = magnitude(outer * inner) // planner.engine.units
    while spacing > max(2, per_unit, planner.threads // wanted):
        spacing //= 2
    lanes = min(wanted, planner.threads // spacing)
    piece = lanes * _LONGEST_FOR_A_LANE
    divisor = length
    for _ in range(2):
        if magnitude(length) > piece:
            yield _Pass(outer, length, inner, piece, ceil_div(length, piece), 1, lanes, spacing)
            length = ceil_div(length, piece)
    yield _Pass(outer, length, inner, length, 1, divisor, lanes, spacing)


def _emit(planner: OpenClPlanner, op: Reduce, x: Tensor, pass_: _Pass, finish: Store) -> None:
    sizes: dict[str, Any] = pass_._asdict()
    constants: Constants = {
        "COMBINATION": _COMBINATIONS[op.kind],
        "IDENTITY": literal(np.array(identity(op.kind, x.dtype), x.dtype)),
        "DIVIDES": op.kind == "mean",
        "Number": c_type(x.dtype),
        "LANES": sizes.pop("lanes"),
        "SPACING": sizes.pop("spacing"),
    }
    groups = ceil_div(pass_.outer * pass_.pieces * pass_.inner, planner.threads // pass_.lanes)
    planner.launch("reduce", "reduce", groups, constants, finish, x=x, columns=finish.fields["out"].shape[-1], **sizes)


def lower_arg_reduce(planner: OpenClPlanner, op: ArgReduce, call: Call) -> None:
    """As two reductions: the extreme, then the first position that holds it."""
    (x,) = call.inputs
    length = call.inputs[0].shape[op.axis]
    if x.dtype.itemsize < 4:
        x = x.astype(FLOAT32)
    call._replace(inputs=(x,)).require(*planner.numbers)
    positions = reshape(iota(x.graph, length), (length, *[1] * (x.ndim - 1 - op.axis)))
    is_extreme = (x == Reduce(op.kind, (op.axis,))(x)) | isnan(x)
    first = Reduce("min", (op.axis,))(where(is_extreme, positions, np.iinfo(INT64).max))
    planner.alias(call.outputs[0], planner.tensor(first))


def lower_accumulate(planner: OpenClPlanner, op: Accumulate, call: Call) -> None:
    call.require(*planner.numbers)
    x = planner.dense(call.inputs[0])
    sizes: dict[str, Any] = around(x.shape, op.axis)
    constants: Constants = {"Number": c_type(x.dtype), "MULTIPLIES": op.kind == "prod"}
    groups = ceil_div(sizes["outer"] * sizes["inner"], planner.threads)
    planner.launch(
        "cumsum", f"cumulative {op.kind}", groups, constants, x=x, out=planner.result(call.outputs[0]), **sizes
    )
