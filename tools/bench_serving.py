"""Measures what a server needs of time and memory, each in a fresh process, and fails if a limit is passed.

python -m tools.bench_serving [NAME ...]
"""

import argparse
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from onnx import numpy_helper

import graphexec as gx

MEASURES: dict[str, tuple[Callable[[], float], float, str]] = {}
_noise = np.random.default_rng(0)


def measure(limit: float, unit: str) -> Callable[[Callable[[], float]], None]:
    return lambda function: MEASURES.update({function.__name__: (function, limit, unit)})


def noise(*shape: int) -> Any:
    return _noise.standard_normal(shape, np.float32)


def file_of(shape: str, nodes: str, **weights: Any) -> bytes:
    model = onnx.parser.parse_model(f'<opset_import: ["" : 20]> g (float[{shape}] x0) => (float[] y) {{ {nodes} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()


def layers(count: int, width: int) -> bytes:
    """Four nodes to a layer, each layer with weights of its own."""
    layer = "a{0} = MatMul(x{0}, w{0})  b{0} = Relu(a{0})  c{0} = Add(b{0}, x{0})  x{1} = Softmax(c{0})"
    nodes = " ".join(layer.format(index, index + 1) for index in range(count))
    weights = {f"w{index}": noise(width, width) for index in range(count)}
    return file_of(f"N, {width}", f"{nodes}  y = Neg(x{count})", **weights)


def resident_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def baseline_mib() -> float:
    """Without the pages that malloc has spare, which would hide growth."""
    ctypes.CDLL(None).malloc_trim(0)
    return resident_mib()


def fastest(model: gx.Model, x: Any) -> float:
    times = []
    for _ in range(10):
        start = time.thread_time()
        model.run({"x0": x})
        times.append(time.thread_time() - start)
    return min(times)


@measure(10, "s of CPU to the first result of 20,000 nodes")
def load() -> float:
    contents, start = layers(5000, 8), time.process_time()
    gx.load(contents).run({"x0": noise(2, 8)})
    return time.process_time() - start


@measure(10, "ms of CPU in the 300 ms after a run")
def idle() -> float:
    gx.load(layers(4, 512)).run({"x0": noise(256, 512)})
    start = time.process_time()
    time.sleep(0.3)
    return 1000 * (time.process_time() - start)


@measure(1, "s from Ctrl-C to the end of a long run")
def interrupt() -> float:
    model, x = gx.load(file_of("N, N", "a = MatMul(x0, x0)  b = MatMul(a, a)  y = MatMul(b, b)")), noise(8000, 8000)
    model.run({"x0": x[:2, :2]})
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    sent = time.perf_counter() + 1
    try:
        while True:
            model.run({"x0": x})
    except KeyboardInterrupt:
        return time.perf_counter() - sent


@measure(2, "times as long with denormal weights, for the worst layer")
def denormals() -> float:
    images, convolution = (1, 64, 56, 56), "y = Conv<pads=[1, 1, 1, 1], group={}>(x0, w)"
    cases = [
        ("y = MatMul(x0, w)", (1, 512), (512, 512)),
        ("y = MatMul(x0, w)", (256, 512), (512, 512)),
        (convolution.format(1), images, (64, 64, 3, 3)),
        (convolution.format(64), images, (64, 1, 3, 3)),
        ("y = Mul(x0, w)", images, (64, 1, 1)),
        ("y = LayerNormalization(x0, w)", (256, 512), (512,)),
    ]
    ratios = []
    for node, shape, weights in cases:
        files = [file_of(str(shape)[1:-1], node, w=noise(*weights) * np.float32(scale)) for scale in (1, 1e-40)]
        normal, denormal = (fastest(gx.load(contents, threads=1), noise(*shape)) for contents in files)
        ratios.append(denormal / normal)
    return max(ratios)


@measure(20, "MiB over the largest shape's memory, after 2,000 runs at 500 shapes")
def shapes() -> float:
    contents, x = layers(2, 64), noise(50_000, 64)
    start, model = baseline_mib(), gx.load(contents)
    outputs = model.run({"x0": x})
    largest = resident_mib() - start
    del model, outputs
    start, model = baseline_mib(), gx.load(contents)
    for rows in _noise.permutation(2000) % 500 * 100 + 100:
        model.run({"x0": x[:rows]})
    return resident_mib() - start - largest


@measure(10, "MiB kept after dropping a model of 200 MiB")
def dropped() -> float:
    gx.load(layers(1, 512)).run({"x0": noise(64, 512)})
    contents, start = layers(200, 512), baseline_mib()
    gx.load(contents).run({"x0": noise(64, 512)})
    return resident_mib() - start


@measure(1, "MiB gained in a million small runs")
def leaks() -> float:
    model, requests = gx.load(layers(1, 8)), [{"x0": noise(rows, 8)} for rows in (1, 2)]
    model.run(requests[1])
    start = baseline_mib()
    for run in range(1_000_000):
        model.run(requests[run % 2])
    return resident_mib() - start


def take(name: str) -> float:
    return MEASURES[name][0]()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    failed = False
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as processes:
        for name in parser.parse_args().names or MEASURES:
            figure, (_, limit, unit) = processes.apply(take, [name]), MEASURES[name]
            print(f"{name:10} {figure:7.2f} {unit} ({'within' if figure <= limit else 'OVER'} {limit})", flush=True)
            failed |= figure > limit
    return failed


if __name__ == "__main__":
    sys.exit(main())
