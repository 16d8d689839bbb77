"""Times graphexec's OpenCL path beside PyTorch on one NVIDIA GPU: `python -m tools.bench_gpu [WORKLOAD...]`.

Models have seeded weights. A time is the median of calls that each wait for their result, with the inputs on the
device. PyTorch gets the better of plain calls and a CUDA graph, and `torch.compile` has frozen weights. Errors are
relative L2 norms: graphexec's against its result on the CPU, and PyTorch's against its own in float32.
The architectures need timm and torchvision.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import torch._inductor.config

import graphexec as gx
from graphexec.opencl import devices, to_device
from graphexec.opencl.engine import TensorCores, engine_named
from graphexec.plan.device import Precision
from tools.zoo.architectures import ARCHITECTURES, architecture, exported
from tools.zoo.files import path
from tools.zoo.inputs import Feeds, decoder_step, images, noise, noise_cache, tokens
from tools.zoo.networks import network

MODELS: dict[str, tuple[str, Callable[[], Feeds]]] = {
    "resnet50_1": ("resnet50", lambda: images(1)),
    "resnet50_64": ("resnet50", lambda: images(64)),
    "bert_1x128": ("bert", lambda: tokens(1, 128)),
    "bert_64x128": ("bert", lambda: tokens(64, 128)),
    "vit_1": ("vit", lambda: images(1)),
    "mobilenetv2_1": ("mobilenetv2", lambda: images(1)),
    "smollm_decode_512": ("smollm", lambda: decoder_step(1, noise_cache(1, 512))),
}
ON_OLDER_KERNELS = "bert_64x128"
ROW = noise(1024)
STREAMS: dict[str, tuple[int, Callable[..., gx.Value]]] = {  # each function after the number of its inputs
    "chain": (2, lambda x, y: gx.relu(x * ROW + y)),
    "gelu": (1, gx.gelu),
    "sum": (4, lambda a, b, c, d: a + 2 * b + 3 * c + 4 * d),
    "layer_norm": (1, lambda x: gx.layer_norm(x, ROW.shape, ROW, ROW)),
    "rms_norm": (1, lambda x: gx.rms_norm(x, ROW.shape, ROW)),
    "softmax": (1, gx.softmax),
}


class Setting(NamedTuple):
    precision: Precision
    newest: TensorCores = TensorCores.HOPPER
    from_numpy: bool = False


SETTINGS = {
    "fast": Setting("fast"),
    "float32": Setting("float32"),
    "from NumPy to NumPy": Setting("fast", from_numpy=True),
    "mma.sync": Setting("fast", TensorCores.AMPERE),
    "portable": Setting("fast", TensorCores.NONE),
}


class Entrant(NamedTuple):
    """One way to run a workload, warmed up."""

    label: str
    calls: list[Callable[[], Any]]  # of which the fastest counts
    note: str = ""


class Result(NamedTuple):
    label: str
    milliseconds: float
    note: str


def milliseconds(call: Callable[[], Any], seconds: float = 0.1) -> float:
    for _ in range(3):
        call()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def error_note(actual: Any, expected: Any) -> str:
    return f"error {np.linalg.norm(actual - expected) / np.linalg.norm(expected):.1e}"


def ours(file: Path, feeds: Feeds, *labels: str) -> list[Entrant]:
    expected = next(iter(gx.load(file).run(feeds).values()))
    resident = {key: to_device(array) for key, array in feeds.items()}
    engine = engine_named("opencl")

    @cache
    def compiled(precision: Precision, newest: TensorCores) -> tuple[gx.Model, str]:
        with mock.patch.object(engine, "tensor_cores", min(engine.tensor_cores, newest)):
            model = gx.load(file, device="opencl", precision=precision)
            return model, error_note(next(iter(model.run(feeds).values())), expected)

    entrants = []
    for label in labels:
        precision, newest, from_numpy = SETTINGS[label]
        model, note = compiled(precision, newest)
        entrants.append(Entrant(label, [partial(model.run, feeds if from_numpy else resident)], note))
    return entrants


def theirs(label: str, call: Callable[[], Any], tf32: bool = True, exact: Callable[[], Any] | None = None) -> Entrant:
    @torch.inference_mode()
    def launched(call: Callable[[], Any] = call, tf32: bool = tf32) -> Any:
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        return call()

    def waited(work: Callable[[], Any]) -> None:
        work()
        torch.cuda.synchronize()

    for _ in range(3):
        waited(launched)
    note = error_note(launched()[0].cpu().numpy(), launched(exact, False)[0].cpu().numpy()) if exact else ""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launched()
    return Entrant(label, [partial(waited, launched), partial(waited, graph.replay)], note)


def on_cuda(module: torch.nn.Module, feeds: Feeds) -> list[torch.Tensor]:
    module.eval().cuda()
    return [torch.from_numpy(array).cuda() for array in feeds.values()]


def graphexec_entrants(workload: str) -> list[Entrant]:
    if workload in ARCHITECTURES:
        return ours(exported(workload, architecture(workload)), images(1), "fast")
    name, make_feeds = MODELS[workload]
    older = ["mma.sync", "portable"] if workload == ON_OLDER_KERNELS else []
    return ours(path(name, seeded=True), make_feeds(), "fast", "float32", "from NumPy to NumPy", *older)


def pytorch_entrants(workload: str) -> list[Entrant]:
    if workload in ARCHITECTURES:
        module = architecture(workload)
        eager = partial(module, *on_cuda(module, images(1)))
        return [theirs("eager TF32", eager, exact=eager)]
    name, make_feeds = MODELS[workload]
    module = network(name, seeded=True).module
    if name == "smollm":  # it is exported with an attention that a CUDA graph cannot capture
        module.net.set_attn_implementation("sdpa")
    eager = partial(module, *on_cuda(module, make_feeds()))
    torch._inductor.config.freezing = True
    return [
        theirs("compiled TF32", partial(torch.compile(module), *eager.args), exact=eager),
        theirs("eager TF32", eager),
        theirs("eager float32", eager, tf32=False),
    ]


SIDES = {"pytorch": pytorch_entrants, "graphexec": graphexec_entrants}


def work(tasks: Any, everyone: Any, card: Any) -> dict[tuple[str, str], list[Result]]:
    """One process's share. Nothing is timed until all have compiled, and nothing is freed until all have timed."""
    prepared: dict[tuple[str, str], list[Entrant]] = {}
    results = {}
    with mock.patch("graphexec.opencl.engine.built_elsewhere", return_value={}):  # the jobs have the cores already
        for workload, side in iter(tasks.get, None):
            with reported(workload):
                prepared[workload, side] = SIDES[side](workload)
    everyone.wait()
    with card:
        for task, entrants in prepared.items():
            with reported(task[0]):
                results[task] = [Result(label, min(map(milliseconds, calls)), note) for label, calls, note in entrants]
    everyone.wait()
    return results


@contextlib.contextmanager
def reported(workload: str) -> Iterator[None]:
    """One failure does not cost the other workloads their results."""
    try:
        yield
    except Exception:
        print(f"{workload} failed: {traceback.format_exc()}", file=sys.stderr)


def results_of(workloads: list[str], jobs: int) -> dict[tuple[str, str], list[Result]]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(jobs, context) as pool:
        tasks = manager.Queue()
        for task in [*itertools.product(workloads, SIDES), *[None] * jobs]:
            tasks.put(task)
        shared = tasks, manager.Barrier(jobs), manager.Lock()
        shares = [pool.submit(work, *shared) for _ in range(jobs)]
        return {task: results for share in shares for task, results in share.result().items()}


def report(workload: str, own: list[Result], peers: list[Result]) -> float:
    """How many times faster "fast" is than the first of PyTorch's entrants."""
    speed_up = peers[0].milliseconds / own[0].milliseconds
    cells = (f"{label} {time:.3f} ms {note}" for label, time, note in own + peers)
    print(f"{workload:30} {speed_up:5.2f}x  {' | '.join(cells)}")
    return speed_up


def race_streams() -> None:
    """Bytes read and written in a second, on tensors of 1 GiB, against PyTorch's copy."""
    array = np.tile(noise(1024, len(ROW)), (256, 1))
    source = torch.from_numpy(array).cuda()
    copy = theirs("copy", partial(torch.empty_like(source).copy_, source))
    copying = 2 * array.nbytes / min(map(milliseconds, copy.calls)) / 1e9
    print(f"{'copy':30} {copying:5.2f} TB/s")
    resident = [to_device(array) for _ in range(max(count for count, _ in STREAMS.values()))]
    for name, (count, function) in STREAMS.items():
        graph = gx.Graph()
        graph.output("y", function(*(graph.input(f"x{index}", array.shape, array.dtype) for index in range(count))))
        feeds = dict(zip(graph.inputs, resident, strict=False))
        rate = (count + 1) * array.nbytes / milliseconds(partial(gx.compile(graph, "opencl").run, feeds), 0.05) / 1e9
        print(f"{name:30} {rate:5.2f} TB/s  {rate / copying:.0%} of the copy")


def main() -> None:
    everything = [*MODELS, *ARCHITECTURES, "streams"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(everything)}")
    parser.add_argument("--jobs", type=int, default=1, help="processes that export and compile side by side")
    options = parser.parse_args()
    workloads = options.workloads or everything
    if unknown := set(workloads) - set(everything):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print(f"{devices()['opencl:0']}; PyTorch {torch.__version__}")
    networks = [name for name in workloads if name != "streams"]
    results = results_of(networks, options.jobs)
    failed = [name for name in networks if any((name, side) not in results for side in SIDES)]
    for peer, family in {"torch.compile": MODELS, "eager PyTorch": ARCHITECTURES}.items():
        chosen = [name for name in networks if name in family and name not in failed]
        if speed_ups := [report(name, results[name, "graphexec"], results[name, "pytorch"]) for name in chosen]:
            print(f"against {peer}: {statistics.geometric_mean(speed_ups):.2f}x, and at least {min(speed_ups):.2f}x")
    if "streams" in workloads:
        race_streams()
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
