"""Where the time of a run goes, beside what the machine can do."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.builder.compiling import compile
from graphexec.builder.graph import Graph
from graphexec.cpu.threads import thread_count
from graphexec.diagnostics import work
from graphexec.diagnostics.inspection import StepInfo, describe, ops_of
from graphexec.diagnostics.recording import Recording, Segment
from graphexec.errors import ArgumentError
from graphexec.ir.dtypes import Array
from graphexec.ir.graph import Node
from graphexec.ir.size import sample
from graphexec.model import Model
from graphexec.plan.lowering import Step

_FEWEST_RUNS = 3
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Cost:
    name: str
    calls: int
    seconds: float
    flops: float
    nbytes: float


@dataclass(frozen=True)
class Peak:
    """The best that graphexec reaches on this device and these threads, on a problem that suits it."""

    flops_per_second: float  # in a float32 matrix product
    bytes_per_second: float  # reading weights that no cache holds


@dataclass(frozen=True)
class Profile:
    runs: int
    seconds: float  # in all steps of one run
    run_seconds: float  # with what lies between steps: Python's share, transfers to a device, and the timing itself
    steps: list[StepInfo]
    by_step: list[Cost]  # in the order of `steps`
    by_node: list[Cost]  # slowest first. Nodes that were fused share a row.
    by_kernel: list[Cost]  # slowest first

    def trace(self) -> dict[str, Any]:
        """The steps end to end, in the trace-event format that Perfetto opens."""
        events = []
        start = 0.0
        for step, cost in zip(self.steps, self.by_step, strict=True):
            details = {"shape": step.shape, "nodes": list(map(str, step.nodes)), "flops": cost.flops}
            span = {"ph": "X", "pid": 1, "tid": 1, "ts": start / 1e3, "dur": round(cost.seconds * 1e9) / 1e3}
            events.append({"name": step.ops, "cat": step.kernel, "args": details, **span})
            start += round(cost.seconds * 1e9)
        return {"traceEvents": events, "displayTimeUnit": "ns"}


def profile(model: Model, feeds: Mapping[str, Any], seconds: float = 1.0) -> Profile:
    """Each step's median time, over the runs that fit in `seconds`."""
    if not 0 <= seconds < np.inf:
        raise ArgumentError(f"expected a finite time to profile for, got {seconds} seconds")
    recording = Recording(model, feeds)
    runs = list[list[Array]]()
    recording.run()
    segments = recording.segments
    end = time.perf_counter() + seconds
    while len(runs) < _FEWEST_RUNS or (time.perf_counter() < end and len(runs) < _MOST_RUNS):
        start = time.perf_counter()
        recording.run()
        runs.append([np.array(time.perf_counter() - start), *(segment.seconds for segment in segments)])
    whole, *medians = (np.median(times, axis=0) for times in zip(*runs, strict=True))
    steps = [step for segment in segments for step in describe(segment).steps]
    by_step = [cost for pair in zip(segments, medians, strict=True) for cost in _costs(*pair)]
    by_node = _totals(steps, by_step, lambda step: ", ".join(f"{n.name} ({n.op})" for n in step.nodes) or step.ops)
    by_kernel = _totals(steps, by_step, lambda step: step.kernel)
    return Profile(len(runs), sum(cost.seconds for cost in by_step), float(whole), steps, by_step, by_node, by_kernel)


def _costs(segment: Segment, times: Array) -> Iterable[Cost]:
    """A node's work is shared among its steps by their times. A copy that it needs is work of its own."""
    working = defaultdict[Node, list[Step]](list)
    spent = defaultdict[Node, float](float)
    for step, seconds in zip(segment.steps, times.tolist(), strict=True):
        if step.implementation != "copy":
            working[step.node].append(step)
            spent[step.node] += seconds
    totals = {node: (work.flops(steps[0]), work.traffic(steps)) for node, steps in working.items()}
    for step, seconds in zip(segment.steps, times.tolist(), strict=True):
        if step.implementation == "copy":
            flops = 0.0
            nbytes = 2.0 * min(sample(buffer.nbytes) for buffer in step.buffers)
        else:
            share = seconds / spent[step.node] if seconds else 0
            flops, nbytes = (share * total for total in totals[step.node])
        yield Cost(ops_of(step), segment.calls, seconds, segment.calls * flops, segment.calls * nbytes)


def _totals(steps: list[StepInfo], costs: list[Cost], key: Callable[[StepInfo], str]) -> list[Cost]:
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(4))
    for step, cost in zip(steps, costs, strict=True):
        sums[key(step)] += (cost.calls, cost.seconds, cost.flops, cost.nbytes)
    totals = [Cost(name, int(total[0]), *total[1:].tolist()) for name, total in sums.items()]
    return sorted(totals, key=lambda cost: -cost.seconds)


def measure_peak(device: str = "cpu", threads: int | None = None) -> Peak:
    """The best of many short runs, of which some will have had the machine to themselves."""

    def best_seconds(rows: int, depth: int, columns: int, runs: int) -> float:
        graph = Graph()
        weights = np.broadcast_to(np.random.default_rng(0).random(columns, np.float32), (depth, columns))
        graph.output("y", graph.input("x", (rows, depth)) @ weights)
        recording = Recording(compile(graph, device, threads=threads), {"x": np.ones((rows, depth), np.float32)})
        best = math.inf
        for _ in range(runs):
            recording.run()
            best = min(best, float(recording.segments[0].seconds.sum()))
        return best

    product = (288 * thread_count(threads) if device == "cpu" else 16384, 384, 768)
    flops_per_second = 2 * math.prod(product) / best_seconds(*product, runs=100)
    return Peak(flops_per_second, 4 * 8192**2 / best_seconds(1, 8192, 8192, runs=10))
