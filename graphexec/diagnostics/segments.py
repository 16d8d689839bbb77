"""The plans that one run of a model goes through, compiled afresh so that their sample sizes are that run's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec._kernels.runner import Runner
from graphexec.feeds import ordered
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Graph
from graphexec.ir.source import trace
from graphexec.model import Model
from graphexec.plan.lowering import Step
from graphexec.plan.memory import Arena


@dataclass
class Segment:
    traced: Graph
    steps: list[Step]
    arena: Arena
    runner: Runner
    inputs: list[Any]
    calls: int = 1

    def time_steps(self) -> Array:
        """Run once, for the seconds that each step takes."""
        times = np.zeros(len(self.steps), np.int64)
        self.runner.execute(self.inputs, times=times)
        return times / 1e9


def segments_of(model: Model, feeds: Mapping[str, Any]) -> list[Segment]:
    twin = model.replace()
    twin.device.resources = model.device.resources  # so that weights are still held once
    runner, inputs = twin.runner(), ordered(model.inputs, feeds)
    plan = runner.prepare(inputs)[0].host
    traced = trace(model.source, [np.shape(array) for array in inputs], [info.name for info in model.outputs])
    return [Segment(traced, plan.steps, plan.arena, runner, inputs)]
