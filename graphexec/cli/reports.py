"""Each command's result as tables and sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import RenderableType

from graphexec.cli.terminal import abridged, table
from graphexec.ir.dtypes import Array
from graphexec.support.text import bytes_text, seconds_text, shape_text

if TYPE_CHECKING:
    from graphexec.diagnostics import Benchmark, Comparison, Inspection, Machine, Peak, Profile
    from graphexec.diagnostics.inspection import PlanInfo, StepInfo
    from graphexec.diagnostics.profiling import Cost

Report = Iterator[RenderableType]

_FIRST_VALUES = 4
_COST_COLUMNS = [">time", ">share", ">GFLOP/s", ">GB/s"]


def summarise(array: Array, whole: bool) -> dict[str, Any]:
    summary: dict[str, Any] = {"dtype": str(array.dtype), "shape": array.shape}
    if array.size and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            summary |= {"min": array.min().item(), "mean": float(array.mean(dtype=float)), "max": array.max().item()}
    return summary | ({"values": array.tolist()} if whole else {"first_values": array.flat[:_FIRST_VALUES].tolist()})


def run(summaries: Mapping[str, Mapping[str, Any]], batch_size: int | None) -> Report:
    def cells(summary: Mapping[str, Any]) -> Iterator[str]:
        yield from (summary["dtype"], shape_text(summary["shape"]))
        yield from (_number(summary.get(statistic, "")) for statistic in ("min", "mean", "max"))
        yield " ".join(map(_number, summary["first_values"]))

    columns = ["output", "dtype", "shape", ">min", ">mean", ">max", "first values"]
    yield table(columns, ([name, *cells(summary)] for name, summary in summaries.items()))
    if batch_size:
        yield f"Run in batches of {batch_size}."


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def inspection(result: Inspection, every_step: bool) -> Report:
    for title, tensors in (("input", result.inputs), ("output", result.outputs)):
        yield table([title, "dtype", "shape"], ((info.name, info.dtype, shape_text(info.shape)) for info in tensors))
    yield f"{result.parameters:,} parameters in {bytes_text(result.parameter_bytes)}."
    yield f"{sum(result.operations.values()):,} operations: {_counted(result.operations)}."
    for number, plan in enumerate(result.plans, 1):
        yield from _plan(plan, f"Segment {number}" if len(result.plans) > 1 else "Plan", every_step)
    if result.between_plans:
        yield f"Between segments, in Python: {_counted(result.between_plans)}."


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def _plan(plan: PlanInfo, title: str, every_step: bool) -> Report:
    arena = f"an arena of {bytes_text(plan.arena_bytes)} for at most {bytes_text(plan.live_bytes)} live at once"
    yield f"{title}: {len(plan.steps)} steps, and {arena}."
    if every_step:
        columns = [">step", "kernel", "ops", "shape", "nodes", "notes"]
        rows = ((i, s.kernel, s.ops, shape_text(s.shape), _nodes(s), s.notes) for i, s in enumerate(plan.steps))
        yield table(columns, rows)
    else:
        alike = Counter(
            (step.kernel, step.ops, step.notes if step.unfused or not step.native else "") for step in plan.steps
        )
        yield table([">steps", "kernel", "ops", "notes"], ((count, *cells) for cells, count in alike.most_common()))
    outside = [f"{step.ops} ({_nodes(step)})" if step.nodes else step.ops for step in plan.steps if not step.native]
    yield f"Outside native kernels, in NumPy: {abridged(outside, 10)}." if outside else "Every step is a native kernel."


def _nodes(step: StepInfo) -> str:
    return abridged([node.name for node in step.nodes], 2)


def profile(result: Profile, peak: Peak, top: int) -> Report:
    def rate(amount: float, seconds: float, best: float) -> str:
        return f"{amount / seconds / 1e9:.1f} {amount / seconds / best:4.0%}" if amount and seconds else ""

    def cells(cost: Cost) -> Iterable[str]:
        yield from (seconds_text(cost.seconds), f"{cost.seconds / (result.seconds or 1):.1%}")
        yield rate(cost.flops, cost.seconds, peak.flops_per_second)
        yield rate(cost.nbytes, cost.seconds, peak.bytes_per_second)

    slowest = sorted(enumerate(result.steps), key=lambda pair: -result.by_step[pair[0]].seconds)[:top]
    rows = ((i, step.kernel, step.ops, shape_text(step.shape), *cells(result.by_step[i])) for i, step in slowest)
    yield table([">step", "kernel", "ops", "shape", *_COST_COLUMNS], rows)
    yield table(["nodes", *_COST_COLUMNS], ((cost.name, *cells(cost)) for cost in result.by_node[:top]))
    yield table(["kernel", ">calls", *_COST_COLUMNS], ((c.name, c.calls, *cells(c)) for c in result.by_kernel))
    yield (
        f"{seconds_text(result.seconds)} in {len(result.steps)} steps, and {seconds_text(result.run_seconds)} in the"
        f" whole run; medians of {result.runs} runs. Rates are also given as shares of the measured peak:"
        f" {peak.flops_per_second / 1e9:.0f} GFLOP/s, and {peak.bytes_per_second / 1e9:.1f} GB/s from memory."
    )


def benchmark(result: Benchmark) -> Report:
    if not result.timings:
        return
    columns = ["engine", ">median", ">p90", ">p99", ">runs/s", ">cold start", ">peak memory"]
    rows = [
        (
            engine,
            *map(seconds_text, (timing.median_seconds, timing.p90_seconds, timing.p99_seconds)),
            f"{timing.runs_per_second:,.1f}",
            seconds_text(timing.cold_seconds),
            bytes_text(timing.peak_bytes),
        )
        for engine, timing in result.timings.items()
    ]
    yield table(columns, rows)
    (first, ours), *others = result.timings.items()
    for engine, theirs in others:
        speed = f"{theirs.median_seconds / ours.median_seconds:.2f}x the speed of {engine}"
        yield f"{first} runs at {speed}; their results differ by {theirs.difference:.1e} (relative L2)."


def comparison(result: Comparison) -> Report:
    distances = result.differences.items()
    rows = ((name, f"{distance:.1e}", "differs" if distance > result.tolerance else "") for name, distance in distances)
    yield table(["output", ">relative L2 distance", ""], rows)
    if found := result.divergence:
        yield (
            f'They part ways at "{found.value}", from node "{found.node}" ({found.op}): it differs by'
            f" {found.difference:.1e}, and what it is computed from agrees within {result.tolerance:g}."
        )
    elif result.agrees:
        yield f"All outputs agree within {result.tolerance:g}."


def machine(result: Machine) -> Report:
    cpu = f"{result.cpu}, {result.threads} threads, {result.isa} (GRAPHEXEC_ISA takes {', '.join(result.runnable)})"
    yield table(["device", "description"], [("cpu", cpu), *result.opencl.items()])
    if result.opencl_problem:
        yield result.opencl_problem
