"""The trips of a Loop or a Scan: in the native runner if its body is only segments, or else step by step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphexec._kernels.runtime.loop import NativeTrips, Unsuitable
from graphexec.ir.dtypes import INT64, Array
from graphexec.onnx.control_flow.segments import Segment
from graphexec.onnx.file.document import Body

if TYPE_CHECKING:
    from graphexec.onnx.control_flow.interpreter import Interpreter


class Stage(NamedTuple):
    segment: Segment
    inputs: list[int]  # slots
    outputs: list[int]  # likewise
    updates: set[tuple[int, int]]  # the places of an input and of an output that may take its memory


class Wiring(NamedTuple):
    """A body in terms of slots, as _kernels/runtime/loop.pyx runs it."""

    slots: int
    is_counted: bool
    parameters: int
    captures: list[str]
    constants: dict[int, Array]
    stages: list[Stage]
    copies: list[tuple[int, int]]  # (source, target), for a parameter that is carried on as another
    carried: list[int]
    stacked: list[int]


class Trips:
    """A body takes the trip's number if it `is_counted`, then the carried values and a slice of each scanned one.

    It gives the carried values, and then those to be stacked.
    """

    def __init__(self, body: Body, interpreter: Interpreter, is_counted: bool) -> None:
        self._body = body
        self._interpreter = interpreter
        self._is_counted = is_counted
        self._run: Callable[..., tuple[list[Any], list[Array]]] = self._choose

    def __call__(
        self, outer: Mapping[str, Any], trips: int, may_stop: bool, carried: Sequence[Any], scanned: Sequence[Array]
    ) -> tuple[list[Any], list[Array]]:
        """The last carried values, and the stacks if there was a trip. With `may_stop`, the first is a condition."""
        try:
            return self._run(outer, trips, may_stop, carried, scanned)
        except Unsuitable:
            self._run = self._interpret
        return self._interpret(outer, trips, may_stop, carried, scanned)

    def _choose(
        self, outer: Mapping[str, Any], trips: int, may_stop: bool, carried: Sequence[Any], scanned: Sequence[Array]
    ) -> tuple[list[Any], list[Array]]:
        parameters = self._is_counted + len(carried) + len(scanned)
        if len(self._body.inputs) != parameters or len(self._body.outputs) < len(carried):
            raise Unsuitable
        self._run = NativeTrips(_wire(self._body, self._interpreter, self._is_counted, len(carried)))
        return self._run(outer, trips, may_stop, carried, scanned)

    def _interpret(
        self, outer: Mapping[str, Any], trips: int, may_stop: bool, carried: Sequence[Any], scanned: Sequence[Array]
    ) -> tuple[list[Any], list[Array]]:
        count = len(carried)
        rows = []
        for trip in range(trips):
            if may_stop and not carried[0]:
                break
            number = [np.array(trip, INT64)] if self._is_counted else []
            results = self._interpreter.call(outer, *number, *carried, *[array[trip, ...] for array in scanned])
            carried = results[:count]
            if len(results) > count:
                rows.append(results[count:])
        return list(carried), [np.stack(column) for column in zip(*rows, strict=True)]


def _wire(body: Body, interpreter: Interpreter, is_counted: bool, carried_count: int) -> Wiring:
    segments = [step for step in interpreter.steps if isinstance(step, Segment)]
    if len(segments) + len(interpreter.renamed) < len(interpreter.steps):
        raise Unsuitable
    made = [name for segment in segments for name in segment.outputs]
    names = [*body.inputs, *interpreter.captures, *interpreter.constants, *made]
    slot_of = {name: slot for slot, name in enumerate(names)}
    for name, source in interpreter.renamed.items():
        slot_of[name] = slot_of[source]
    results = [slot_of[name] for name in body.outputs]
    carried = results[:carried_count]
    copies: list[tuple[int, int]] = []
    for place, slot in enumerate(carried):
        if slot < len(body.inputs) and slot != is_counted + place:
            carried[place] = len(names) + len(copies)
            copies.append((slot, carried[place]))
    stages = []
    read_later = set(results)
    for segment in reversed(segments):
        inputs = [slot_of[name] for name in segment.inputs]
        outputs = [slot_of[name] for name in segment.outputs]
        updates = {
            (inputs.index(parameter), outputs.index(result))
            for parameter, result in enumerate(carried, is_counted)
            if inputs.count(parameter) == carried.count(result) == 1 and result in outputs
            if parameter not in read_later
        }
        stages.append(Stage(segment, inputs, outputs, updates))
        read_later.update(inputs)
    return Wiring(
        slots=len(names) + len(copies),
        is_counted=is_counted,
        parameters=len(body.inputs),
        captures=interpreter.captures,
        constants={slot_of[name]: value for name, value in interpreter.constants.items()},
        stages=stages[::-1],
        copies=copies,
        carried=carried,
        stacked=results[carried_count:],
    )
