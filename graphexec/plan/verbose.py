"""What GRAPHEXEC_VERBOSE prints about models and primitives. When it is unset, none of this is on a call's path."""

import os
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.support.text import printable, shape_text


def is_on() -> bool:
    return os.environ.get("GRAPHEXEC_VERBOSE", "") not in ("", "0")


def say(event: str, subject: object, seconds: float, *remarks: str) -> None:
    print(
        printable(" | ".join(["graphexec", event, str(subject), f"{seconds * 1e3:.4f} ms", *remarks])), file=sys.stderr
    )


def shapes_text(shapes: Iterable[Iterable[int]]) -> str:
    return ", ".join(map(shape_text, shapes))


@dataclass
class TellingRunner:
    """Stands in for a device's runner, and prints a line for each call and for each of its steps."""

    runner: Any
    front: Any
    outputs: tuple[str, ...]
    title: str = "model"

    def __getattr__(self, name: str) -> Any:
        return getattr(self.runner, name)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.outputs, self.execute(self.front.ordered(feeds)), strict=True))

    def execute(self, inputs: list[Any], into: Any = None, scratchpad: Any = None, times: Any = None) -> Any:
        steps = self.runner.prepare(inputs)[0].plan.steps
        times = np.zeros(len(steps), np.int64) if times is None else times
        start = time.perf_counter()
        outputs = self.runner.execute(inputs, into, scratchpad, times)
        say("exec", self.title, time.perf_counter() - start, shapes_text(map(np.shape, inputs)))
        for step, nanoseconds in zip(steps, times, strict=False):
            declined = (f"declined {reason}" for reason in step.declined)
            say("step", step.node, nanoseconds / 1e9, step.summary, *declined)
        return outputs
