"""Runs each job of jobs.py on ONNX Runtime and under `graphexec launch`, in turns, and compares results and times.

    uv pip install --compile-bytecode "sentence-transformers[onnx]" fastembed piper-tts rapidocr
    python -m tools.dropin.libraries [JOB...]

fused_export runs only if it is named, since it needs an environment of its own: pip install transformers onnxscript

"whole" is the process from start to exit. "work" leaves out imports and loading, but not the compiling of plans.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphexec.support.distance import distance
from tools.dropin import jobs

USUAL_JOBS = [name for name in jobs.JOBS if name != "fused_export"]
TOLERANCE = 1e-3  # for floats; tokens and text must be equal


class Outcome(NamedTuple):
    result: Any
    whole: float
    work: float


def _call(*command: str | Path) -> None:
    process = subprocess.run(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)


def _timed(*command: str | Path) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        _call(*command, path := Path(folder, "result.npz"))
        whole = time.perf_counter() - start
        with np.load(path) as saved:
            return Outcome(saved["result"], whole, float(saved["seconds"]))


def _gap(ours: Any, theirs: Any) -> float:
    if theirs.dtype.kind == "f":
        return distance(ours, theirs)
    return 0 if np.array_equal(ours, theirs) else np.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=USUAL_JOBS, metavar="JOB", help=", ".join(jobs.JOBS))
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/graphexec-dropin/libraries")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="to launch, such as one that has no onnxruntime")
    arguments = parser.parse_args()
    launch = [arguments.python, "-m", "graphexec", "launch", arguments.python]
    failures = 0
    for name in arguments.jobs:
        job = [jobs.__file__, name, arguments.folder]
        if not (prepared := arguments.folder / f"{name}.prepared").exists():
            arguments.folder.mkdir(parents=True, exist_ok=True)
            _call(sys.executable, *job)
            prepared.touch()
        turns = [(_timed(*launch, *job), _timed(sys.executable, *job)) for _ in range(arguments.turns)]
        gap = max(_gap(ours.result, theirs.result) for ours, theirs in turns)
        failures += not gap <= TOLERANCE
        line = f"{name:13} distance {gap:.1e}"
        for span in ("whole", "work"):
            ours, theirs = (statistics.median(getattr(turn[side], span) for turn in turns) for side in (0, 1))
            line += f"   {span} {ours:5.2f} s against {theirs:5.2f} s ({theirs / ours:.2f}x)"
        print(line, flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
