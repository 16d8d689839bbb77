"""How soon a fresh process has its first result, and how much memory four workers take, beside the peers.

    python -m tools.bench_start start|speed|memory|preload [WORKLOAD ...]

It fails if a figure passes its limit. The first use fills the caches, which lie beside the zoo's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import graphexec as gx
from tools.zoo import files, workloads

# One for each of the main models of over 20 MB
LARGE = [
    "resnet18", "resnet50", "vit", "bert_128", "minilm_12", "whisper_encoder", "smollm_prefill_128",
    "resnet50_int8", "minilm_int8_128", "smollm_int4_decode_512",
]  # fmt: skip
WORKERS = 4
FOLDER = files.CACHE / "start"

# Each is a whole program but for its last lines, so that it imports nothing that a user's would not.
PRELUDE = "import os, sys, numpy as np; model, inputs, cache = sys.argv[1:]\n"
ENGINES = {
    "cached": "import graphexec; run = graphexec.load(model, cache=cache + '/graphexec').run",
    "uncached": "import graphexec; run = graphexec.load(model, cache='').run",
    "onnxruntime": "import onnxruntime; session = onnxruntime.InferenceSession(model)\n"
    "run = lambda x: session.run(None, x)",
    "openvino": "sys.modules['openvino_telemetry'] = None; import openvino\n"
    "options = {'CACHE_DIR': cache + '/openvino', 'INFERENCE_PRECISION_HINT': 'f32'}\n"
    "run = openvino.Core().compile_model(model, 'CPU', options).create_infer_request().infer",
}
FIRST_RESULT = "\nrun(dict(np.load(inputs))); os.write(1, b'%d\\n' % os.getpid()); sys.stdin.read(); os._exit(0)"
FORKS = f"\nfor _ in range({WORKERS}):\n    if not os.fork(): break\nelse:\n    sys.stdin.read(); os._exit(0)"

Row = dict[str, float]


def launch(name: str, engine: str, before_running: str = "") -> subprocess.Popen[bytes]:
    """A process that prints its id once it has a result, and ends with its standard input."""
    program = PRELUDE + ENGINES[engine] + before_running + FIRST_RESULT
    command = [sys.executable, "-c", program, str(model_file(name)), str(inputs_file(name)), str(FOLDER)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def model_file(name: str) -> Path:
    return files.path(workloads.WORKLOADS[name].model)


def inputs_file(name: str) -> Path:
    path, workload = FOLDER / f"{name}.npz", workloads.WORKLOADS[name]
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        np.savez(path, **workload.feeds(files.path(workload.float_model)))
    return path


def answered(process: subprocess.Popen[bytes]) -> int:
    assert process.stdout
    return int(process.stdout.readline())


def first_result_seconds(name: str, engine: str) -> float:
    inputs_file(name)
    began = time.perf_counter()
    with launch(name, engine) as process:
        answered(process)
        return time.perf_counter() - began


def pss_mib(ids: list[int]) -> float:
    """Memory that several processes share counts once."""
    return sum(int(Path(f"/proc/{n}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) for n in ids) / 1024


def start(name: str, rounds: int) -> Row:
    """Seconds from the start of a process to its first result."""
    times = [{engine: first_result_seconds(name, engine) for engine in ENGINES} for _ in range(rounds)]
    return {engine: statistics.median(each[engine] for each in times) for engine in ENGINES}


def speed(name: str, rounds: int) -> Row:
    """Milliseconds for a run. The two take turns in one process."""
    feeds = dict(np.load(inputs_file(name)))
    caches = {"cached": FOLDER / "graphexec", "uncached": ""}
    models = {engine: gx.load(model_file(name), cache=cache) for engine, cache in caches.items()}
    first, second = (model.run(feeds) for model in models.values())
    assert all(first[output].tobytes() == second[output].tobytes() for output in first), "the bits differ"
    times: dict[str, list[float]] = {engine: [] for engine in models}
    end = time.perf_counter() + rounds
    while time.perf_counter() < end:
        for engine, model in models.items():
            began = time.perf_counter()
            model.run(feeds)
            times[engine].append(time.perf_counter() - began)
    return {engine: 1e3 * statistics.median(each) for engine, each in times.items()}


def memory(name: str, rounds: int) -> Row:
    """MiB for workers that each load the model."""

    def total(engine: str) -> float:
        processes = []
        for _ in range(WORKERS):
            processes.append(launch(name, engine))
            answered(processes[-1])
        taken = pss_mib([process.pid for process in processes])
        for process in processes:
            process.communicate()
        return taken

    return {engine: total(engine) for engine in ("cached", "onnxruntime")}


def preload(name: str, rounds: int) -> Row:
    """MiB for a process that loads the model and the workers that it then forks, as `gunicorn --preload` does."""

    def total(engine: str) -> float:
        with launch(name, engine, FORKS) as process:
            return pss_mib([process.pid, *(answered(process) for _ in range(WORKERS))])

    return {engine: total(engine) for engine in ("uncached", "onnxruntime")}


def failures(measure: str, rows: dict[str, Row]) -> Iterator[str]:
    for name, row in rows.items():
        if measure == "start":
            if 1.1 * row["cached"] > row["onnxruntime"] or row["cached"] > row["openvino"]:
                yield f"{name} starts late from the cache"
            if row["uncached"] > row["onnxruntime"] + 0.2:
                yield f"{name} starts late with no cache"
        elif measure == "speed" and row["cached"] > 1.03 * row["uncached"]:
            yield f"{name} runs slowly from the cache"
        elif measure == "memory" and row["cached"] > row["onnxruntime"] / 2:
            yield f"{name} takes too much memory from the cache"
        elif measure == "preload" and row["uncached"] > 1.1 * row["onnxruntime"]:
            yield f"{name} takes too much memory when preloaded"
    if measure == "start":
        lead = statistics.geometric_mean(row["onnxruntime"] / row["cached"] for row in rows.values())
        print(f"From the cache, the first result comes {lead:.2f} times as soon as ONNX Runtime's.")
        if lead < 2:
            yield "the cache's lead is under 2"


def main() -> int:
    measures = {function.__name__: function for function in (start, speed, memory, preload)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("workloads", nargs="*", type=workloads.choice, default=LARGE, help=workloads.HELP)
    parser.add_argument("--rounds", type=int, default=5, help="of starts, or seconds of runs (default: 5)")
    parser.add_argument("--warm", action="store_true", help="the caches are full already")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    print(measures[arguments.measure].__doc__)
    rows = {}
    for name in workloads.select(arguments.workloads):
        for engine in () if arguments.warm else ENGINES if arguments.measure == "start" else ["cached"]:
            first_result_seconds(name, engine)
        rows[name] = measures[arguments.measure](name, arguments.rounds)
        print(f"{name:24}", *(f"{engine} {figure:<8.4g}" for engine, figure in rows[name].items()), flush=True)
    found = list(failures(arguments.measure, rows))
    print(*found, sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
