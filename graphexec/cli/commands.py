"""What each command does. Its docstring is its help, and its result is the exit code."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import graphexec
from graphexec.batches import row_count, run_batches, safe_batching
from graphexec.cli import reports, terminal
from graphexec.cli.job import Feeds, Job, load_options, model_file
from graphexec.cli.outputs import joined, plain_arrays, writer_for
from graphexec.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from graphexec.ir.dtypes import Array

if TYPE_CHECKING:  # `graphexec.diagnostics` is imported on first use, since it brings the compiler
    from graphexec.diagnostics import Engine

_TURN_SECONDS = 0.4


def run(arguments: Namespace) -> int:
    """Run a model, and write or summarise its outputs."""

    def compute(feeds: Feeds) -> tuple[dict[str, Array], int | None]:
        batch_size = arguments.batch_size
        if not batch_size and not arguments.fetch:
            batch_size, obstacle = safe_batching(job.model, feeds)
            if obstacle:
                terminal.note(f"all rows at once, since {obstacle}; --batch-size splits them")
        if not batch_size:
            return plain_arrays(job.model.run(feeds, arguments.fetch)), None
        count = math.ceil(row_count({name: array.shape for name, array in feeds.items()}) / batch_size)
        batches = status.track(run_batches(job.model, feeds, batch_size, arguments.fetch), count)
        folder = arguments.output.expanduser().resolve().parent if arguments.output else None
        return joined(map(plain_arrays, batches), folder), batch_size

    with terminal.working("running") as status:
        job = Job(arguments)
        with job.output_file(arguments.output) as file:
            names = arguments.fetch or [info.name for info in job.model.outputs]
            write = writer_for(arguments.output, names) if file else None
            results, batch_size = job.attempt(compute)
            if file and write:
                write(file, results)
    summaries = {name: reports.summarise(array, whole=arguments.json and not file) for name, array in results.items()}
    terminal.show(arguments.json, {"outputs": summaries, "batch_size": batch_size}, reports.run(summaries, batch_size))
    return 0


def inspect(arguments: Namespace) -> int:
    """Show a model's inputs, outputs, operations and plan."""
    with terminal.working("planning"):
        job = Job(arguments)
        with job.output_file(arguments.html) as file:
            try:
                inspection = job.attempt(lambda feeds: graphexec.diagnostics.inspect(job.model, feeds))
            except (ShapeError, DTypeError, OutOfRangeError) as error:
                if arguments.input or arguments.shape:
                    raise
                terminal.note(f"no plan for these inputs, so give others with --shape or --input: {error}")
                inspection = graphexec.diagnostics.inspect(job.model)
            if file:
                file.write(graphexec.diagnostics.page(inspection, job.path.name).encode())
    terminal.show(arguments.json, inspection, reports.inspection(inspection, arguments.steps))
    return 0


def profile(arguments: Namespace) -> int:
    """Show where the time of a run goes, against this machine's peak."""
    with terminal.working("profiling") as status:
        job = Job(arguments)
        with job.output_file(arguments.trace) as file:
            result = job.attempt(lambda feeds: graphexec.diagnostics.profile(job.model, feeds, arguments.seconds))
            status.describe("measuring the peak")
            peak = graphexec.diagnostics.measure_peak(arguments.device, arguments.threads)
            if file:
                file.write(json.dumps(result.trace()).encode())
    terminal.show(arguments.json, {"peak": peak, **vars(result)}, reports.profile(result, peak, arguments.top))
    return 0


def bench(arguments: Namespace) -> int:
    """Measure latency and throughput, alone or against other engines."""
    if not 0 < arguments.seconds < math.inf:
        raise ArgumentError(f"--seconds is {arguments.seconds}; expected a time above 0")
    engines = _engines(arguments, *arguments.against)
    rounds = math.ceil(arguments.seconds / _TURN_SECONDS)
    with terminal.working("loading") as status:
        options: dict[str, Any] = {"rounds": rounds, "turn_seconds": arguments.seconds / rounds}
        result = graphexec.diagnostics.bench(*_tried(arguments), engines, progress=status.describe, **options)
    terminal.show(arguments.json, result, reports.benchmark(result))
    if result.failures:
        raise graphexec.diagnostics.engines.EngineError("; ".join(result.failures.values()))
    return 0


def compare(arguments: Namespace) -> int:
    """Find the first value at which two engines, or two models, part ways."""
    engines = _engines(arguments, arguments.against or ("graphexec" if arguments.reference else "onnxruntime"))
    with terminal.working("loading") as status:
        options: dict[str, Any] = {"tolerance": arguments.tolerance, "progress": status.describe}
        options["reference"] = arguments.reference and model_file(arguments.reference)
        result = graphexec.diagnostics.compare(*_tried(arguments), *engines, **options)
    terminal.show(arguments.json, result, reports.comparison(result))
    return 0 if result.agrees else 1


def devices(arguments: Namespace) -> int:
    """List the instruction set, the threads and the OpenCL devices."""
    machine = graphexec.diagnostics.machine()
    terminal.show(arguments.json, machine, reports.machine(machine))
    return 0


def _tried(arguments: Namespace) -> tuple[Path, Feeds]:
    """The model is let go, as each engine loads its own."""
    job = Job(arguments)
    return job.path, job.tried_inputs()


def _engines(arguments: Namespace, *others: str) -> list[Engine]:
    """graphexec, then the others, which take from its settings what applies to them."""
    engines = [graphexec.diagnostics.Engine.parse(text) for text in ("graphexec", *others)]
    ours = load_options(arguments)
    theirs = {"threads": arguments.threads}
    return [engine.with_defaults(**(ours if engine.runtime == "graphexec" else theirs)) for engine in engines]
