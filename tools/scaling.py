"""The race in both precisions at several thread counts, as a Markdown table: python -m tools.scaling [NAME...]"""

import argparse
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from graphexec.diagnostics import Engine
from graphexec.diagnostics.benchmark import Timing, take_turns
from graphexec.diagnostics.engines import Process
from tools.race import PEERS, TOLERANCE, Course, rivals
from tools.race_report import TITLES, digits
from tools.zoo.workloads import HELP, Workload, choice, select

TURN_SECONDS = 0.15
LINES = {"fast": "#4a8ad4", "float32": "#173f6b", "onnxruntime": "#d9822b", "openvino": "#8a5cb8", "torch": "#777"}
LEFT, TOP, WIDTH, HEIGHT = 60, 50, 400, 260  # of the chart's plot


class Result(NamedTuple):
    course: Course
    timings: dict[int, dict[str, Timing]]  # by threads, then by peer or by graphexec's precision

    def speedup(self, threads: int, precision: str) -> float | None:
        timings = self.timings[threads]
        peers = [timings[peer] for peer in PEERS if peer in timings]
        return self.course.speedup(timings.get(precision), peers, precision)


def measure(workload: Workload, arguments: argparse.Namespace) -> Result:
    """Nobody asks for cold starts here, so all the engines load at once."""
    course, precisions = Course.of(workload, arguments.seeded), ["float32"] if workload.is_quantised else TOLERANCE
    engines = [Engine(precision, "graphexec", {"precision": precision}) for precision in precisions]
    engines += rivals(workload, arguments.peers, arguments.seeded)
    with ExitStack() as stack, ThreadPoolExecutor() as pool:

        def start(engine: Engine, threads: int) -> Process:
            return stack.enter_context(Process(engine.with_defaults(threads=threads), course.model, course.feeds))

        starting = {n: {engine.label: pool.submit(start, engine, n) for engine in engines} for n in arguments.threads}
        ready = {n: {label: future.result() for label, future in field.items()} for n, field in starting.items()}
        timings = {n: take_turns(field, arguments.rounds, TURN_SECONDS, course.expected) for n, field in ready.items()}
    return Result(course, timings)


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def cells(result: Result, columns: list[tuple[int, str]]) -> Iterator[str]:
    for threads, precision in columns:
        speedup = result.speedup(threads, precision)
        yield f"{speedup:.2f}" if speedup else "wrong" if precision in result.timings[threads] else ""
    widest = result.timings[max(result.timings)]
    yield from (digits(widest[p].median_seconds * 1e3) if p in widest else "" for p in TOLERANCE)


def curves(results: list[Result]) -> dict[str, dict[int, float]]:
    """Each engine's speed by threads, in units of graphexec's on the fewest, over the float workloads."""
    floats = [result.timings for result in results if not result.course.quantised_limit]
    counts = sorted(floats[0])

    def seconds(engine: str, threads: int) -> float:
        return geometric_mean(timings[threads][engine].median_seconds for timings in floats)

    unit = seconds("float32", counts[0])
    return {engine: {n: unit / seconds(engine, n) for n in counts} for engine in floats[0][counts[0]]}


def chart(speeds: dict[str, dict[int, float]]) -> Iterator[str]:
    """Both axes are logarithmic, so a constant lead is a constant gap."""
    counts, heights = list(speeds["float32"]), [math.log2(y) for curve in speeds.values() for y in curve.values()]
    low, high = math.floor(min(heights)), math.floor(max(heights)) + 1

    def x_of(threads: int) -> float:
        return LEFT + WIDTH * math.log2(threads / counts[0]) / max(math.log2(counts[-1] / counts[0]), 1)

    def y_of(speed: float) -> float:
        return TOP + HEIGHT * (high - math.log2(speed)) / (high - low)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 180}" height="{TOP + HEIGHT + 50}"'
    yield ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    yield '<text x="12" y="26" font-size="15" font-weight="bold">Speed on the float workloads, geometric mean</text>'
    for speed in (2.0**power for power in range(low, high + 1)):
        yield f'<path d="M{LEFT} {y_of(speed):.1f}h{WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{LEFT - 8}" y="{y_of(speed) + 4:.1f}" text-anchor="end">{speed:g}</text>'
    for threads in counts:
        yield f'<text x="{x_of(threads):.1f}" y="{TOP + HEIGHT + 20}" text-anchor="middle">{threads}</text>'
    yield f'<text x="{LEFT + WIDTH / 2}" y="{TOP + HEIGHT + 40}" text-anchor="middle">threads</text>'
    label_y = 0.0
    for engine, curve in sorted(speeds.items(), key=lambda item: -item[1][counts[-1]]):
        points = " ".join(f"{x_of(threads):.1f},{y_of(speed):.1f}" for threads, speed in curve.items())
        label_y, title = max(y_of(curve[counts[-1]]) + 4, label_y + 15), TITLES.get(engine, f"graphexec {engine}")
        yield f'<polyline points="{points}" fill="none" stroke="{LINES[engine]}" stroke-width="2"/>'
        yield f'<text x="{LEFT + WIDTH + 8}" y="{label_y:.1f}" fill="{LINES[engine]}">'
        yield f"{title}, {curve[counts[-1]]:.1f}</text>"
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=choice, help=HELP)
    parser.add_argument("--threads", nargs="+", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", default=PEERS[:2], choices=PEERS, help="default: all but torch")
    parser.add_argument("--seeded", action="store_true", help="seeded weights throughout, which need no network")
    parser.add_argument("--svg", type=Path, help="draw the scaling curve here")
    arguments = parser.parse_args()
    columns = [(threads, precision) for precision in TOLERANCE for threads in arguments.threads]
    titles = [*arguments.threads, f"ms on {max(arguments.threads)}"]
    fast_titles = [f"`fast`, {title}" for title in titles]
    print(table_row("workload", *titles[:-1], *fast_titles[:-1], titles[-1], fast_titles[-1]))
    print("|---" + "|--:" * 2 * len(titles) + "|")
    results = []
    for name, workload in select(arguments.names).items():
        results.append(measure(workload, arguments))
        print(table_row(name, *cells(results[-1], columns)), flush=True)
    speedups = [[speedup for result in results if (speedup := result.speedup(*column))] for column in columns]
    for title, average in ("geometric mean", geometric_mean), ("median", median):
        print(table_row(title, *(f"**{average(s):.2f}**" if s else "" for s in speedups), "", ""))
    if arguments.svg:
        arguments.svg.write_text("\n".join(chart(curves(results))) + "\n")


if __name__ == "__main__":
    main()
