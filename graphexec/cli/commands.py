"""What each command does. Its docstring is its help, and its result is the exit code."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import graphexec
from graphexec import diagnostics
from graphexec.batches import row_count, run_batches, safe_batch_size
from graphexec.cli import reports, terminal
from graphexec.cli.inputs import random_inputs, read_inputs
from graphexec.cli.outputs import joined, plain_arrays, whole_file, write_npz
from graphexec.diagnostics.engines import Engine, EngineError
from graphexec.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.model import Model
from graphexec.support.text import shape_text

_TURN_SECONDS = 0.4


def run(arguments: Namespace) -> int:
    """Run a model, and write or summarise its outputs."""
    with _output_file(arguments, arguments.output) as file, terminal.working("running") as status:
        model, feeds = _load(arguments)
        batch_size = arguments.batch_size or (None if arguments.fetch else safe_batch_size(model, feeds))
        if batch_size:
            count = math.ceil(row_count({name: array.shape for name, array in feeds.items()}) / batch_size)
            batches = status.track(run_batches(model, feeds, batch_size, arguments.fetch), count)
            results = joined(map(plain_arrays, batches), Path(file.name).parent if file else None)
        else:
            results = plain_arrays(model.run(feeds, arguments.fetch))
        if file:
            write_npz(file, results)
    summaries = {name: reports.summarise(array, whole=arguments.json and not file) for name, array in results.items()}
    terminal.show(arguments.json, {"outputs": summaries, "batch_size": batch_size}, reports.run(summaries, batch_size))
    return 0


def inspect(arguments: Namespace) -> int:
    """Show a model's inputs, outputs, operations and plan."""
    with _output_file(arguments, arguments.html) as file, terminal.working("planning"):
        model, feeds = _load(arguments)
        try:
            inspection = diagnostics.inspect(model, feeds)
        except (ShapeError, DTypeError, OutOfRangeError) as error:
            if arguments.input or arguments.shape:
                raise
            terminal.note(f"no plan for these inputs, so give others with --shape or --input: {error}")
            inspection = diagnostics.inspect(model)
        if file:
            file.write(diagnostics.page(inspection, arguments.model.name).encode())
    terminal.show(arguments.json, inspection, reports.inspection(inspection, arguments.steps))
    return 0


def profile(arguments: Namespace) -> int:
    """Show where the time of a run goes, against this machine's peak."""
    with _output_file(arguments, arguments.trace) as file, terminal.working("profiling") as status:
        result = diagnostics.profile(*_load(arguments), arguments.seconds)
        status.describe("measuring the peak")
        peak = diagnostics.measure_peak(arguments.device, arguments.threads)
        if file:
            file.write(json.dumps(result.trace()).encode())
    terminal.show(arguments.json, {"peak": peak, **vars(result)}, reports.profile(result, peak, arguments.top))
    return 0


def bench(arguments: Namespace) -> int:
    """Measure latency and throughput, alone or against other engines."""
    if not 0 < arguments.seconds < math.inf:
        raise ArgumentError(f"--seconds is {arguments.seconds}; expected a time above 0")
    engines, rounds = _engines(arguments, *arguments.against), math.ceil(arguments.seconds / _TURN_SECONDS)
    with terminal.working("loading") as status:
        options: dict[str, Any] = {"rounds": rounds, "turn_seconds": arguments.seconds / rounds}
        result = diagnostics.bench(arguments.model, _tried(arguments), engines, progress=status.describe, **options)
    terminal.show(arguments.json, result, reports.benchmark(result))
    if result.failures:
        raise EngineError("; ".join(result.failures.values()))
    return 0


def compare(arguments: Namespace) -> int:
    """Find the first value at which graphexec and another engine part ways."""
    engines = _engines(arguments, arguments.against)
    with terminal.working("loading") as status:
        options: dict[str, Any] = {"tolerance": arguments.tolerance, "progress": status.describe}
        result = diagnostics.compare(arguments.model, _tried(arguments), *engines, **options)
    terminal.show(arguments.json, result, reports.comparison(result))
    return 0 if result.agrees else 1


def devices(arguments: Namespace) -> int:
    """List the instruction set, the threads and the OpenCL devices."""
    machine = diagnostics.machine()
    terminal.show(arguments.json, machine, reports.machine(machine))
    return 0


def _settings(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("device", "precision", "threads")}


def _load(arguments: Namespace) -> tuple[Model, Mapping[str, Array]]:
    """The model and its inputs. Beside --input, one that is left out is an error, unless there is a --shape."""
    model = graphexec.load(arguments.model, **_settings(arguments))
    feeds = read_inputs(model.inputs, arguments.input)
    if arguments.shape or not arguments.input:
        made = random_inputs(model.inputs, feeds, arguments.shape, arguments.seed)
        shapes = [f"{name} {shape_text(array.shape)}" for name, array in made.items()]
        if shapes:
            terminal.note(f"random inputs: {terminal.abridged(shapes, 6)}")
        feeds |= made
    return model, feeds


def _tried(arguments: Namespace) -> Mapping[str, Array]:
    """Inputs that the model has run on, so that a fault in either is reported before any engine starts."""
    model, feeds = _load(arguments)
    model.run(feeds)
    return feeds


def _engines(arguments: Namespace, *others: str) -> list[Engine]:
    """graphexec, then the others, which take from its settings what applies to them."""
    engines = [Engine.parse(text) for text in ("graphexec", *others)]
    ours, theirs = _settings(arguments), {"threads": arguments.threads}
    return [engine.with_defaults(**(ours if engine.runtime == "graphexec" else theirs)) for engine in engines]


@contextmanager
def _output_file(arguments: Namespace, path: Path | None) -> Iterator[IO[bytes] | None]:
    with ExitStack() as stack:
        sources = [arguments.model, *(Path(part) for text in arguments.input for part in (text, text.split("=")[-1]))]
        if path and path.expanduser().resolve() in [source.expanduser().resolve() for source in sources]:
            raise ArgumentError(f"{path} is read by this command, so it is not overwritten")
        yield stack.enter_context(whole_file(path)) if path else None
