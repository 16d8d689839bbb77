"""The `torch.compile` backend beside eager PyTorch and the default backend: python -m tools.bench_torch"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import graphexec as gx
from graphexec.support.distance import distance
from tools.zoo.torch_modules import CASES

_TOLERANCES = {"float32": 2e-5, "fast": 2e-3}
_ROUNDS = 5
_SETTLING_SECONDS = 0.02  # for the previous engine's threads to stop spinning


def _compiled(module: Callable[..., Any], backend: str, precision: str = "float32") -> Callable[..., Any]:
    return torch.compile(module, backend=backend, options={"precision": precision} if backend == "graphexec" else None)


def _medians(calls: Mapping[str, Callable[[], object]], turn_seconds: float) -> dict[str, float]:
    """The engines take turns, so that a noisy machine affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            time.sleep(_SETTLING_SECONDS)
            call()
            end = time.perf_counter() + turn_seconds
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def agreement(arguments: argparse.Namespace) -> bool:
    """The relative L2 distance from eager PyTorch at three sizes."""
    worst = 0.0
    for name in arguments.modules:
        torch.compiler.reset()
        module, inputs = CASES[name].build()
        ours = _compiled(module, "graphexec", arguments.precision)
        distances = [distance(*([y.numpy() for y in tree_leaves(f(x))] for f in (ours, module))) for x in inputs]
        print(f"{name:12}", *(f"{each:.1e}" for each in distances), flush=True)
        worst = max(worst, *distances)
    return worst <= _TOLERANCES[arguments.precision]


def speed(arguments: argparse.Namespace) -> bool:
    """Median times at the first size."""
    gains: dict[str, list[float]] = {"eager": [], "inductor": []}
    print(f"{'ms':12}{'eager':>10}{'inductor':>10}{'graphexec':>10}")
    for name in arguments.modules:
        torch.compiler.reset()
        module, (x, *_) = CASES[name].build()
        engines = {"eager": module} | {b: _compiled(module, b, arguments.precision) for b in ("inductor", "graphexec")}
        seconds = _medians({engine: partial(call, x) for engine, call in engines.items()}, arguments.turn)
        for peer, ratios in gains.items():
            ratios.append(seconds[peer] / seconds["graphexec"])
        times = "".join(f"{1e3 * each:10.2f}" for each in seconds.values())
        print(f"{name:12}{times}", *(f"{ratios[-1]:6.2f}x" for ratios in gains.values()), flush=True)
    means = {peer: statistics.geometric_mean(ratios) for peer, ratios in gains.items()}
    print(f"geometric mean: {means['eager']:.2f}x eager, {means['inductor']:.2f}x inductor")
    return means["eager"] >= 1.8 and means["inductor"] >= 1.5 and min(gains["eager"]) >= 1.1


@torch.no_grad()
def _first_call_seconds(name: str, backend: str) -> float:
    module, (x, *_) = CASES[name].build()
    start = time.perf_counter()
    _compiled(module, backend)(x)
    return time.perf_counter() - start


def cold(arguments: argparse.Namespace) -> bool:
    """From `torch.compile` to the first result, in a new process whose caches are empty."""
    shares = []
    for name in arguments.modules:
        seconds = {}
        for backend in ("inductor", "graphexec"):
            spawn = multiprocessing.get_context("spawn")
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
                os.environ |= {"TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
                seconds[backend] = pool.submit(_first_call_seconds, name, backend).result()
        shares.append(seconds["graphexec"] / seconds["inductor"])
        print(f"{name:12}", *(f"{backend} {each:.1f} s" for backend, each in seconds.items()), flush=True)
    return statistics.geometric_mean(shares) <= 1 / 3


def overhead(arguments: argparse.Namespace) -> bool:
    """A call of a tiny module, beside `run` of the same model."""
    module = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8))
    x = torch.randn(1, 32)
    calls = {
        "run": partial(gx.load(torch.export.export(module, (x,))).run, {"input": x.numpy()}),
        "compiled": partial(_compiled(module, "graphexec"), x),
    }
    seconds = {
        name: statistics.median(timeit.repeat(call, number=200, repeat=25)) / 200 for name, call in calls.items()
    }
    print(*(f"{name} {1e6 * each:.1f} us" for name, each in seconds.items()))
    return seconds["compiled"] - seconds["run"] < 50e-6


def main() -> int:
    measures = {measure.__name__: measure for measure in (agreement, speed, cold, overhead)}
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit code is 1 if a measure misses its target.")
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--modules", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--precision", choices=_TOLERANCES, default="float32")
    parser.add_argument("--turn", type=float, default=0.1, help="seconds for each engine in each of five rounds")
    arguments = parser.parse_args()
    warnings.filterwarnings("error", "graphexec leaves")
    with torch.no_grad():
        outcomes = [measures[name](arguments) for name in arguments.measures]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    raise SystemExit(main())
