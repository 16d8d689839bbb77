"""Times engines on one model and one input.

Each engine lives in a process of its own and they take turns, so a noisy machine and one engine's spinning
threads affect all alike.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.diagnostics.engines import Engine, EngineError, Process
from graphexec.errors import ArgumentError
from graphexec.support.distance import distance

_SETTLING_SECONDS = 0.1  # for the previous engine's threads to stop spinning


@dataclass(frozen=True)
class Timing:
    runs: int
    median_seconds: float
    p90_seconds: float
    p99_seconds: float
    runs_per_second: float
    cold_seconds: float  # to import the runtime, load the model and run it once
    peak_bytes: int  # of the whole process, until then
    difference: float  # the largest relative L2 distance of an output from the expected one


@dataclass(frozen=True)
class Benchmark:
    timings: dict[str, Timing]  # by engine
    failures: dict[str, str]  # why each of the others did not run


def bench(
    model: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    engines: Sequence[str | Engine] = ("graphexec",),
    *,
    rounds: int = 4,
    turn_seconds: float = 0.4,
    expected: list[Any] | None = None,
    progress: Callable[[str], object] = lambda activity: None,
) -> Benchmark:
    """Time an ONNX file. Outputs are held against `expected`, or else against the first engine's."""
    if rounds < 1 or not 0 <= turn_seconds < np.inf:
        raise ArgumentError(f"expected a round or more, of finite length; got {rounds} of {turn_seconds} seconds")
    processes = {}
    failures = {}
    with ExitStack() as stack:
        for engine in {engine.label: engine for engine in map(Engine.parse, engines)}.values():
            progress(f"starting {engine.label}")
            try:
                processes[engine.label] = stack.enter_context(Process(engine, model, feeds))
            except EngineError as error:
                failures[engine.label] = str(error)
        return Benchmark(take_turns(processes, rounds, turn_seconds, expected, progress), failures)


def take_turns(
    processes: Mapping[str, Process],
    rounds: int,
    turn_seconds: float,
    expected: list[Any] | None,
    progress: Callable[[str], object] = lambda activity: None,
) -> dict[str, Timing]:
    times: dict[str, list[float]] = {label: [] for label in processes}
    for turn in range(rounds):
        for label, process in processes.items():
            progress(f"timing {label}, round {turn + 1} of {rounds}")
            time.sleep(_SETTLING_SECONDS)
            times[label] += process.time(turn_seconds)
    timings = {}
    for label, process in processes.items():
        expected = process.outputs if expected is None else expected
        median, p90, p99 = np.percentile(times[label], [50, 90, 99]).tolist()
        runs = len(times[label])
        difference = distance(process.outputs, expected)
        rate = runs / sum(times[label])
        timings[label] = Timing(runs, median, p90, p99, rate, process.cold_seconds, process.peak_bytes, difference)
    return timings
