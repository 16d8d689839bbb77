"""Records the plans that a run goes through, by standing between a model and its device.

They are compiled afresh, so that their sample sizes are this run's; the packed weights stay the model's own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Graph
from graphexec.model import Model
from graphexec.onnx.control_flow.interpreter import HostStep
from graphexec.onnx.control_flow.segmented import SegmentedRunner
from graphexec.plan.lowering import Step
from graphexec.plan.memory import Arena
from graphexec.plan.plan import Plan


@dataclass
class Segment:
    """A plan, with its use in the latest run. The body of a loop is called many times."""

    traced: Graph
    plan: Plan
    steps: list[Step]
    arena: Arena
    calls: int = 0
    seconds: Array = field(init=False)  # of each step, over all calls

    def reset(self) -> None:
        self.calls = 0
        self.seconds = np.zeros(len(self.steps))


class Recording:
    def __init__(self, model: Model, feeds: Mapping[str, Any]) -> None:
        self._device = _RecordingDevice(model.device)
        self._feeds = feeds
        self._runner: Any = model.on(self._device).runner()

    @property
    def segments(self) -> list[Segment]:
        return list(self._device.segments.values())

    def plan(self) -> None:
        """Find the segments, by running the model only if its data decides them."""
        if isinstance(self._runner, _TimedRunner):
            self._runner.prepare(self._feeds)
        else:
            self.run()

    def run(self) -> None:
        for segment in self.segments:
            segment.reset()
        self._runner.run(self._feeds)

    def between_segments(self) -> list[str]:
        """The operators that Python runs."""
        interpreters = [self._runner.interpreter] if isinstance(self._runner, SegmentedRunner) else []
        found = []
        for interpreter in interpreters:  # the list grows by the bodies of loops and branches
            for step in interpreter.steps:
                if isinstance(step, HostStep):
                    found.append(step.node.operator)
                    interpreters += step.interpreters.values()
        return found


class _RecordingDevice:
    def __init__(self, device: Any) -> None:
        self._device = device
        self.segments: dict[int, Segment] = {}  # by the `id` of the plan
        self.compiling = device.compiling
        self.link = device.link
        self.shelf = None

    def runner(self, inputs: Any, outputs: tuple[str, ...], front: Any) -> "_TimedRunner":
        return _TimedRunner(self._device.runner(inputs, outputs, front), front, self.segments)

    def lower(self, traced: Graph) -> Any:
        lowered = self._device.lower(traced)
        segment = self.segments[id(lowered.plan)] = Segment(traced, *lowered)
        segment.reset()
        return lowered


@dataclass
class _TimedRunner:
    runner: Any
    front: Any
    segments: Mapping[int, Segment]

    def prepare(self, feeds: Mapping[str, Any]) -> None:
        self.runner.prepare(self.front.ordered(feeds))

    def run(self, feeds: Mapping[str, Any]) -> None:
        self.execute(self.front.ordered(feeds))

    def execute(self, inputs: list[Any]) -> Any:
        segment = self.segments[id(self.runner.prepare(inputs)[0].plan)]
        nanoseconds = np.zeros(len(segment.steps), np.int64)
        outputs = self.runner.execute(inputs, times=nanoseconds)
        segment.calls += 1
        segment.seconds += nanoseconds / 1e9
        return outputs
