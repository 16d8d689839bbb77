"""Finds the value at which two engines part ways.

Fetching a value keeps it from being fused away, so fetching all at once would hide a fault of fusion. The search
fetches a few, spread over the suspects, and narrows down to what the first that differs is computed from.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphexec.diagnostics.engines import Engine, Process
from graphexec.errors import ArgumentError
from graphexec.onnx.file.document import Body, needed_nodes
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
    tolerance: float = 1e-4,
    progress: Callable[[str], object] = lambda activity: None,
) -> Comparison:
    if not tolerance >= 0:
        raise ArgumentError(f"tolerance is {tolerance}; expected 0 or more")
    engines = Engine.parse(first), Engine.parse(second)
    document = read_document(model)
    outputs = [declared.tensor.name for declared in document.outputs]

    def measure(names: Sequence[str]) -> dict[str, float]:
        results = []
        for engine in engines:
            progress(f"running {engine.label} for {len(names)} values")
            with Process(engine, model, feeds, () if names is outputs else names) as process:
                results.append(process.outputs)
        return dict(zip(names, map(distance, *results), strict=True))

    differences = measure(outputs)
    return Comparison(tolerance, differences, _search(document.body, differences, measure, tolerance))


def _search(
    body: Body,
    known: Mapping[str, float],
    measure: Callable[[Sequence[str]], dict[str, float]],
    tolerance: float,
) -> Divergence | None:
    known, producers = dict(known), body.producers
    places = {node: place for place, node in enumerate(body.nodes)}
    while differing := [name for name in known if known[name] > tolerance and name in producers]:
        value = min(differing, key=lambda name: places[producers[name]])
        node = producers[value]
        earlier = [n for n in needed_nodes(producers, node.reads, known.__contains__) if n.op_type != "Constant"]
        read = {name for other in (*earlier, node) for name in other.reads}
        suspects = [name for other in earlier for name in other.outputs if name in read and name not in known]
        if not suspects:
            return Divergence(value, *node.origin, known[value])
        known |= measure(suspects[:: -(len(suspects) // _PROBES + 1)])
    return None
