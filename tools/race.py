"""Time graphexec beside other runtimes on the zoo's files and inputs: python -m tools.race [NAME...]

Speed-up is the fastest peer's median over graphexec's. OpenVINO's bfloat16 mode, its default on some CPUs, is shown
but is no peer. Error is the largest relative L2 distance of an output from ONNX Runtime's on the float model.
"""

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from graphexec.cpu.threads import thread_count
from graphexec.diagnostics import Benchmark, Engine, bench, machine
from graphexec.diagnostics.benchmark import Timing
from graphexec.diagnostics.engines import Process
from graphexec.support.distance import distance
from tools.zoo import files
from tools.zoo.inputs import Feeds
from tools.zoo.workloads import HELP, Workload, choice, select

PEERS = ("onnxruntime", "openvino", "torch")
TOLERANCE = {"float32": 2e-5, "fast": 2e-3}
QUANTISED_SLACK = 1.25  # times ONNX Runtime's own error on the quantised file
PYTHON_SECONDS, PYTHON_BYTES = 0.4, 60 << 20  # what --lean allows for importing Python libraries


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", type=choice, help=HELP)
    parser.add_argument("--precision", default="float32", choices=TOLERANCE, help="graphexec's")
    parser.add_argument("--device", default="cpu", help="graphexec's; the peers stay on the CPU")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--peers", nargs="+", default=PEERS[:2], choices=PEERS, help="default: all but torch")
    parser.add_argument("--seeded", action="store_true", help="seeded weights throughout, which need no network")
    parser.add_argument("--json", type=Path, help="write the results here, for tools.race_report")
    parser.add_argument("--mean", type=float, default=0, help="fail under this geometric-mean speed-up")
    parser.add_argument("--least", type=float, default=0, help="fail if any workload is under this speed-up")
    parser.add_argument("--lean", action="store_true", help="fail if cold start or peak memory is over the best peer's")
    return parser.parse_args()


class Course(NamedTuple):
    """A workload's file and inputs, and what counts as a right result."""

    model: Path
    feeds: Feeds
    expected: list[Any]
    quantised_limit: float | None

    @classmethod
    def of(cls, workload: Workload, seeded: bool) -> "Course":
        model, float_model = (files.path(name, seeded) for name in (workload.model, workload.float_model))
        feeds = workload.feeds(float_model)

        def reference(file: Path) -> list[Any]:
            with Process(Engine.parse("onnxruntime,threads=1"), file, feeds) as process:
                return process.outputs

        expected = reference(float_model)
        limit = None if model == float_model else QUANTISED_SLACK * distance(reference(model), expected)
        return cls(model, feeds, expected, limit)

    def speedup(self, ours: Timing | None, peers: list[Timing], precision: str) -> float | None:
        """None if graphexec is wrong, or either side did not run."""
        if not ours or not peers or ours.difference > (self.quantised_limit or TOLERANCE[precision]):
            return None
        return min(peer.median_seconds for peer in peers) / ours.median_seconds


def rivals(workload: Workload, peers: list[str], seeded: bool) -> list[Engine]:
    engines = [Engine.parse(peer) for peer in peers if peer != "torch"]
    if "torch" in peers and not workload.is_quantised:
        engines.append(Engine("torch", "tools.zoo.networks.load", {"seeded": seeded}))
    return engines


def race(workload: Workload, peers: list[str], arguments: argparse.Namespace) -> tuple[Benchmark, dict[str, Any]]:
    engines = [Engine.parse("graphexec").with_defaults(precision=arguments.precision, device=arguments.device)]
    engines += rivals(workload, peers, arguments.seeded)
    if "openvino" in peers and not workload.is_quantised:
        engines.append(Engine("openvino_bf16", "openvino", {"precision": "bf16"}))
    engines = [engine.with_defaults(threads=arguments.threads) for engine in engines]
    course = Course.of(workload, arguments.seeded)
    result = bench(course.model, course.feeds, engines, rounds=arguments.rounds, expected=course.expected)
    return result, verdict(course, result, arguments.precision)


def verdict(course: Course, result: Benchmark, precision: str) -> dict[str, Any]:
    """The speed-up, and whether graphexec starts as leanly as the best peer."""
    ours, peers = result.timings.get("graphexec"), [result.timings[peer] for peer in PEERS if peer in result.timings]
    speedup = course.speedup(ours, peers, precision)
    if not (ours and speedup):
        return {"speedup": None, "lean": False}
    return {
        "speedup": speedup,
        "lean": ours.cold_seconds <= min(peer.cold_seconds for peer in peers) + PYTHON_SECONDS
        and ours.peak_bytes <= min(peer.peak_bytes for peer in peers) + PYTHON_BYTES,
    }


def show(name: str, result: Benchmark, speedup: float | None) -> None:
    for engine, timing in result.timings.items():
        print(
            f"{name:24}{engine:14}{timing.median_seconds * 1e3:10.4g} ms  error {timing.difference:.1e}"
            f"  cold {timing.cold_seconds:5.2f} s  peak {timing.peak_bytes / 2**20:5.0f} MiB"
        )
    for failure in result.failures.values():
        print(f"{name:24}{failure[:200]}")
    print(f"{name:24}{f'speed-up {speedup:.2f}' if speedup else 'wrong or not run'}", flush=True)


def summarise(rows: dict[str, dict[str, Any]], arguments: argparse.Namespace) -> bool:
    """Print the last line, and say whether every limit is met."""
    speedups = {name: row["speedup"] for name, row in rows.items() if row["speedup"]}
    if not speedups:
        print(f"none of {len(rows)} workloads ran within tolerance")
        return False
    failed, heavy = [name for name in rows if name not in speedups], [n for n in speedups if not rows[n]["lean"]]
    mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
    print(
        f"speed-up {mean:.2f} over {len(speedups)} workloads, least {speedups[worst]:.2f} ({worst}); "
        f"{len(heavy)} slower to start or larger; wrong or not run: {', '.join(failed) or 'none'}"
    )
    return not (failed or mean < arguments.mean or speedups[worst] < arguments.least or (arguments.lean and heavy))


def main() -> int:
    arguments = parse_arguments()
    peers = [peer for peer in arguments.peers if importlib.util.find_spec(peer)]
    for peer in sorted(set(arguments.peers) - set(peers)):
        print(f"{peer} is not installed, so it sits out")
    rows: dict[str, dict[str, Any]] = {}
    report = {
        "machine": dataclasses.asdict(machine()),
        "settings": {name: getattr(arguments, name) for name in ("device", "precision", "threads", "seeded")},
        "versions": {peer: importlib.metadata.version(peer) for peer in peers},
        "workloads": rows,
    }
    for name, workload in select(arguments.names).items():
        if arguments.precision == "float32" or not workload.is_quantised or name in arguments.names:
            result, judgement = race(workload, peers, arguments)
            rows[name] = dataclasses.asdict(result) | judgement
            show(name, result, rows[name]["speedup"])
            if arguments.json:  # after each workload, so that a race cut short keeps its results
                arguments.json.write_text(json.dumps(report, indent=1))
    return 0 if summarise(rows, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
