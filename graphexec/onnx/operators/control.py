"""Operators with subgraphs. An If that constants and sizes decide is traced; all else runs between segments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphexec.errors import ShapeError
from graphexec.ir.dtypes import Array
from graphexec.onnx.file.document import Node
from graphexec.onnx.registry import Subgraph, operator

# From the most trips, whether it may stop sooner, and the carried and scanned values, as in control_flow/loops.py
Trips: TypeAlias = Callable[[int, bool, Sequence[Any], Sequence[Array]], tuple[list[Any], list[Array]]]
_TRUE = np.array(True)
_ENDLESS = 2**63 - 1


@operator("If")
def if_(condition: bool, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(then_branch() if condition else else_branch())


@operator("Loop", on_host=True)
def loop(
    trips: Array | None = None, condition: Array | None = None, *carried: Any, body: Trips, node: Node
) -> tuple[Any, ...]:
    most = _ENDLESS if trips is None else trips.item()
    states, stacks = body(most, condition is not None, (_TRUE if condition is None else condition, *carried), ())
    return *states[1:], *(stacks or _empty_stacks(node, len(states)))


@operator("Scan", on_host=True, lacks=lambda node: {"sequence_lens": node.opset <= 8 and any(node.inputs[:1])})
def scan(*inputs: Any, opset: int, node: Node, directions: Sequence[int] = (), **attributes: Any) -> tuple[Array, ...]:
    if opset > 8:
        return _scan(inputs, node, **attributes)
    batches = inputs[1:]  # opset 8 scans each entry of a batch
    entries = zip(*map(_slices, batches), strict=True)
    rows = [_scan(entry, node, scan_input_directions=directions, **attributes) for entry in entries]
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


def _scan(
    inputs: Sequence[Array],
    node: Node,
    body: Trips,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    states = inputs[:-num_scan_inputs]
    scanned = inputs[len(states) :]
    if scan_input_axes or scan_input_directions:
        options = _with_options(scanned, scan_input_axes, scan_input_directions)
        scanned = [np.moveaxis(array, axis, 0)[::step] for array, axis, step in options]
    if len(lengths := set(map(len, scanned))) != 1:
        raise ShapeError(f"expected scan inputs of one length, got {sorted(lengths)}")
    states, stacks = body(lengths.pop(), False, states, scanned)
    stacks = stacks or _empty_stacks(node, len(states))
    if scan_output_axes or scan_output_directions:
        options = _with_options(stacks, scan_output_axes, scan_output_directions)
        stacks = [np.moveaxis(stack[::step], 0, axis) for stack, axis, step in options]
    return *states, *stacks


def _with_options(
    arrays: Sequence[Array], axes: Sequence[int], directions: Sequence[int]
) -> Iterator[tuple[Array, int, int]]:
    """Each array with its axis, and its step along it."""
    steps = [-1 if backwards else 1 for backwards in directions or [0] * len(arrays)]
    return zip(arrays, axes or [0] * len(arrays), steps, strict=True)


def _slices(array: Array) -> Iterator[Array]:
    """Unlike iteration, this gives arrays where there is one axis."""
    return (array[index, ...] for index in range(len(array)))


def _empty_stacks(node: Node, first: int) -> list[Array]:
    """The scan outputs, which are those of the body from `first` on, after no trips."""
    declared = [output.tensor for output in node.subgraphs["body"].declared_outputs[first:]]
    return [np.empty((0, *(n if isinstance(n, int) else 0 for n in info.shape or ())), info.dtype) for info in declared]


@operator("SequenceMap", on_host=True)
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph, outputs: int) -> tuple[list[Array], ...]:
    columns = [other if isinstance(other, list) else [other] * len(sequence) for other in others]
    rows = [body(*row) for row in zip(sequence, *columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(outputs))
