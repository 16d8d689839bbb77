"""Times graphexec's OpenCL path beside PyTorch on one NVIDIA GPU: `python -m tools.bench_gpu [WORKLOAD...]`.

Models have seeded weights. A time is the median of calls that each wait for their result, with the inputs on the
device. PyTorch gets the better of plain calls and a CUDA graph, and `torch.compile` has frozen weights. Errors are
relative L2 norms against the CPU's result. The architectures need timm and torchvision.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch._inductor.config

import graphexec as gx
from graphexec.opencl import devices, to_device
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
ROW = noise(1024)
STREAMS: dict[str, tuple[int, Callable[..., gx.Value]]] = {  # each function after the number of its inputs
    "chain": (2, lambda x, y: gx.relu(x * ROW + y)),
    "gelu": (1, gx.gelu),
    "sum": (4, lambda a, b, c, d: a + 2 * b + 3 * c + 4 * d),
    "layer_norm": (1, lambda x: gx.layer_norm(x, ROW.shape, ROW, ROW)),
    "rms_norm": (1, lambda x: gx.rms_norm(x, ROW.shape, ROW)),
    "softmax": (1, gx.softmax),
}


class Entrant(NamedTuple):
    """One way to run a workload, warmed up."""

    label: str
    calls: list[Callable[[], Any]]  # of which the fastest counts
    note: str = ""


def milliseconds(call: Callable[[], Any], seconds: float = 0.1) -> float:
    for _ in range(3):
        call()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def ours(file: Path, feeds: Feeds, *precisions: Precision) -> list[Entrant]:
    expected = next(iter(gx.load(file).run(feeds).values()))
    resident = {key: to_device(array) for key, array in feeds.items()}
    entrants = []
    for precision in precisions:
        model = gx.load(file, device="opencl", precision=precision)
        error = np.linalg.norm(next(iter(model.run(feeds).values())) - expected) / np.linalg.norm(expected)
        entrants.append(Entrant(precision, [partial(model.run, resident)], f"error {error:.1e}"))
        if precision == "fast":
            entrants.append(Entrant("from NumPy to NumPy", [partial(model.run, feeds)]))
    return entrants


def theirs(label: str, call: Callable[[], Any], tf32: bool = True) -> Entrant:
    @torch.inference_mode()
    def launched() -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        call()

    def waited(work: Callable[[], Any]) -> None:
        work()
        torch.cuda.synchronize()

    for _ in range(3):
        waited(launched)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launched()
    return Entrant(label, [partial(waited, launched), partial(waited, graph.replay)])


def on_cuda(module: torch.nn.Module, feeds: Feeds) -> list[torch.Tensor]:
    module.eval().cuda()
    return [torch.from_numpy(array).cuda() for array in feeds.values()]


def graphexec_entrants(workload: str) -> list[Entrant]:
    if workload in ARCHITECTURES:
        return ours(exported(workload, architecture(workload)), images(1), "fast")
    name, make_feeds = MODELS[workload]
    return ours(path(name, seeded=True), make_feeds(), "fast", "float32")


def pytorch_entrants(workload: str) -> list[Entrant]:
    if workload in ARCHITECTURES:
        module = architecture(workload)
        return [theirs("eager TF32", partial(module, *on_cuda(module, images(1))))]
    name, make_feeds = MODELS[workload]
    module = network(name, seeded=True).module
    if name == "smollm":  # it is exported with an attention that a CUDA graph cannot capture
        module.net.set_attn_implementation("sdpa")
    tensors = on_cuda(module, make_feeds())
    torch._inductor.config.freezing = True
    return [
        theirs("compiled TF32", partial(torch.compile(module), *tensors)),
        theirs("eager TF32", partial(module, *tensors)),
        theirs("eager float32", partial(module, *tensors), tf32=False),
    ]


def race(workload: str) -> float:
    """How many times faster "fast" is than the first of PyTorch's entrants."""
    sides = graphexec_entrants(workload), pytorch_entrants(workload)
    times = {entrant.label: min(map(milliseconds, entrant.calls)) for side in sides for entrant in side}
    speed_up = times[sides[1][0].label] / times["fast"]
    cells = (f"{entrant.label} {times[entrant.label]:.3f} ms {entrant.note}" for side in sides for entrant in side)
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
    workloads = parser.parse_args().workloads or everything
    print(f"{devices()['opencl:0']}; PyTorch {torch.__version__}")
    for peer, family in {"torch.compile": MODELS, "eager PyTorch": ARCHITECTURES}.items():
        if speed_ups := [race(workload) for workload in workloads if workload in family]:
            print(f"against {peer}: {statistics.geometric_mean(speed_ups):.2f}x, and at least {min(speed_ups):.2f}x")
    if "streams" in workloads:
        race_streams()


if __name__ == "__main__":
    main()
