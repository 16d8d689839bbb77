"""Operators with subgraphs. An If that constants and sizes decide is traced; all else runs between segments."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphexec.ir.dtypes import INT64, Array
from graphexec.onnx.file.document import Node
from graphexec.onnx.registry import Subgraph, operator

_TRUE = np.array(True)


@operator("If")
def if_(condition: bool, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(then_branch() if condition else else_branch())


@operator("Loop", on_host=True)
def loop(
    trips: Array | None = None, condition: Array | None = None, *carried: Any, body: Subgraph, node: Node
) -> tuple[Any, ...]:
    count, goes_on = len(carried), _TRUE if condition is None else condition
    rows = []
    for trip in itertools.count() if trips is None else range(trips.item()):
        if condition is not None and not goes_on:
            break
        goes_on, *results = body(np.array(trip, INT64), goes_on, *carried)
        carried = tuple(results[:count])
        if len(results) > count:
            rows.append(results[count:])
    return *carried, *_stacked(rows, node, count + 1)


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
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    states, rows = inputs[:-num_scan_inputs], []
    scanned = _with_options(inputs[len(states) :], scan_input_axes, scan_input_directions)
    for slices in zip(*(_slices(np.moveaxis(array, axis, 0)[::step]) for array, axis, step in scanned), strict=True):
        results = body(*states, *slices)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    stacks = _with_options(_stacked(rows, node, len(states)), scan_output_axes, scan_output_directions)
    return *states, *(np.moveaxis(stack[::step], 0, axis) for stack, axis, step in stacks)


def _with_options(
    arrays: Sequence[Array], axes: Sequence[int], directions: Sequence[int]
) -> Iterator[tuple[Array, int, int]]:
    """Each array with its axis, and its step along it."""
    steps = [-1 if backwards else 1 for backwards in directions or [0] * len(arrays)]
    return zip(arrays, axes or [0] * len(arrays), steps, strict=True)


def _slices(array: Array) -> Iterator[Array]:
    """Unlike iteration, this gives arrays where there is one axis."""
    return (array[index, ...] for index in range(len(array)))


def _stacked(rows: list[list[Array]], node: Node, first: int) -> list[Array]:
    """The scan outputs, which are those of the body from `first` on, from each trip's."""
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    declared = [output.tensor for output in node.subgraphs["body"].declared_outputs[first:]]
    return [np.empty((0, *(n if isinstance(n, int) else 0 for n in info.shape or ())), info.dtype) for info in declared]


@operator("SequenceMap", on_host=True)
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph, outputs: int) -> tuple[list[Array], ...]:
    columns = [other if isinstance(other, list) else [other] * len(sequence) for other in others]
    rows = [body(*row) for row in zip(sequence, *columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(outputs))
