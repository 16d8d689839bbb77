"""Finds the value at which two engines, or two models, part ways.

Fetching a value keeps it from being fused away, so fetching all at once would hide a fault of fusion. The search
fetches a few, spread over the suspects, and narrows down to what the first that differs is computed from.
"""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.diagnostics.engines import Engine, Process
from graphexec.errors import ArgumentError
from graphexec.ir.source import TensorInfo
from graphexec.onnx.file.document import Body, Declared, needed_nodes
from graphexec.onnx.file.reader import read_document
from graphexec.support.distance import distance

_PROBES = 12  # values fetched in one run


@dataclass(frozen=True)
class Divergence:
    """A value that differs, though those that it is computed from agree."""

    value: str
    node: str
    op: str
    difference: float


@dataclass(frozen=True)
class Comparison:
    tolerance: float
    differences: dict[str, float]  # each output's relative L2 distance from the second engine's
    divergence: Divergence | None  # None if all outputs agree

    @property
    def agrees(self) -> bool:
        return all(difference <= self.tolerance for difference in self.differences.values())


def compare(
    model: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    first: str | Engine = "graphexec",
    second: str | Engine = "onnxruntime",
    *,
    reference: str | os.PathLike[str] | None = None,
    tolerance: float = 1e-4,
    progress: Callable[[str], object] = lambda activity: None,
) -> Comparison:
    """The second engine runs `reference` if there is one, such as the float original of a quantised model."""
    if not tolerance >= 0:
        raise ArgumentError(f"tolerance is {tolerance}; expected 0 or more")
    document = read_document(model)
    other = document if reference is None else read_document(reference)
    inputs = _counterparts("inputs", document.inputs, other.inputs)
    outputs = _counterparts("outputs", document.outputs, other.outputs)
    other_feeds = feeds if reference is None else {inputs[n].name: _as_fed(feeds[n], inputs[n]) for n in inputs}
    sides = [(Engine.parse(first), model, feeds), (Engine.parse(second), reference or model, other_feeds)]

    def fetch(side: int, names: Sequence[str] = ()) -> list[Any]:
        progress(f"running {sides[side][0].label} for {len(names or outputs)} values")
        with Process(*sides[side], names) as process:
            return process.outputs

    def measure(names: Sequence[str]) -> dict[str, float]:
        return dict(zip(names, map(distance, fetch(0, names), fetch(1, names)), strict=True))

    actual = dict(zip((declared.tensor.name for declared in document.outputs), fetch(0), strict=True))
    expected = dict(zip((declared.tensor.name for declared in other.outputs), fetch(1), strict=True))
    differences = {name: distance(actual[name], expected[info.name]) for name, info in outputs.items()}
    divergence = _search(document.body, other.body.producers, differences, measure, tolerance)
    return Comparison(tolerance, differences, divergence)


def _counterparts(kind: str, own: list[Declared], others: list[Declared]) -> dict[str, TensorInfo]:
    """The other model's input or output for each of this one's: by name, or in order if the names differ."""
    names = [declared.tensor.name for declared in own]
    by_name = {declared.tensor.name: declared.tensor for declared in others}
    if by_name.keys() == set(names):
        return {name: by_name[name] for name in names}
    if len(own) != len(others):
        raise ArgumentError(f"the models' {kind} do not match: {names} and {list(by_name)}")
    return dict(zip(names, by_name.values(), strict=True))


def _as_fed(feed: Any, info: TensorInfo) -> Any:
    """A float16 model's original takes the same numbers as float32."""
    is_convertible = isinstance(feed, np.ndarray) and np.can_cast(feed.dtype, info.dtype, "same_kind")
    return feed.astype(info.dtype) if is_convertible else feed


def _search(
    body: Body,
    shared: Container[str],
    known: Mapping[str, float],
    measure: Callable[[Sequence[str]], dict[str, float]],
    tolerance: float,
) -> Divergence | None:
    """Only `shared` values can be compared, as the other model has no others."""
    known = dict(known)
    producers = body.producers
    places = {node: place for place, node in enumerate(body.nodes)}
    while differing := [name for name in known if known[name] > tolerance and name in producers]:
        value = min(differing, key=lambda name: places[producers[name]])
        node = producers[value]
        earlier = [n for n in needed_nodes(producers, node.reads, known.__contains__) if n.op_type != "Constant"]
        read = {name for other in (*earlier, node) for name in other.reads}
        suspects = [name for other in earlier for name in other.outputs if name in read and name not in known]
        suspects = [name for name in suspects if name in shared]
        if not suspects:
            return Divergence(value, *node.origin, known[value])
        known |= measure(suspects[:: -(len(suspects) // _PROBES + 1)])
    return None
