"""Times graphexec's OpenCL path beside PyTorch on one NVIDIA GPU: `python -m tools.bench_gpu [WORKLOAD...]`.

Models have seeded weights. A time is the median of calls that each wait for their result, with the inputs on the
device. PyTorch gets the better of eager mode and a CUDA graph. Errors are relative L2 norms against the CPU's result.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import graphexec as gx
from graphexec.opencl import devices, to_device
from graphexec.plan.device import Precision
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
PRECISIONS: tuple[Precision, ...] = ("float32", "fast")


def milliseconds(call: Callable[[], Any], seconds: float = 0.25) -> float:
    for _ in range(3):
        call()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def torch_milliseconds(call: Callable[[], Any]) -> float:
    def waited(work: Callable[[], Any]) -> None:
        work()
        torch.cuda.synchronize()

    eager, graph = milliseconds(partial(waited, call), 0.1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return min(eager, milliseconds(partial(waited, graph.replay)))


@torch.inference_mode()
def race_model(workload: str) -> None:
    name, make_feeds = MODELS[workload]
    file, feeds = path(name, seeded=True), make_feeds()
    expected = next(iter(gx.load(file).run(feeds).values()))
    module = network(name, seeded=True).module.eval().cuda()
    if name == "smollm":  # it is exported with an attention that a CUDA graph cannot capture
        module.net.set_attn_implementation("sdpa")
    tensors = [torch.from_numpy(array).cuda() for array in feeds.values()]
    resident = {key: to_device(array) for key, array in feeds.items()}
    torch.backends.cudnn.benchmark = True
    for precision in PRECISIONS:
        model = gx.load(file, device="opencl", precision=precision)
        error = np.linalg.norm(next(iter(model.run(feeds).values())) - expected) / np.linalg.norm(expected)
        ours, from_numpy = (milliseconds(partial(model.run, given)) for given in (resident, feeds))
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "fast"
        theirs = torch_milliseconds(partial(module, *tensors))
        print(
            f"{workload:18} {precision:8} {ours:7.3f} ms  PyTorch {theirs:7.3f} ms  {theirs / ours:5.2f}x"
            f"  error {error:.1e}  NumPy to NumPy {from_numpy:7.3f} ms"
        )


def race_streams() -> None:
    """Bytes read and written in a second, on tensors of 1 GiB, against PyTorch's copy."""
    array = np.tile(noise(1024, len(ROW)), (256, 1))
    source = torch.from_numpy(array).cuda()
    copying = 2 * array.nbytes / torch_milliseconds(partial(torch.empty_like(source).copy_, source)) / 1e9
    print(f"{'copy':18} {copying:5.2f} TB/s")
    resident = [to_device(array) for _ in range(max(count for count, _ in STREAMS.values()))]
    for name, (count, function) in STREAMS.items():
        graph = gx.Graph()
        graph.output("y", function(*(graph.input(f"x{index}", array.shape, array.dtype) for index in range(count))))
        feeds = dict(zip(graph.inputs, resident, strict=False))
        rate = (count + 1) * array.nbytes / milliseconds(partial(gx.compile(graph, "opencl").run, feeds), 0.05) / 1e9
        print(f"{name:18} {rate:5.2f} TB/s  {rate / copying:.0%} of the copy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: streams, {', '.join(MODELS)}")
    workloads = parser.parse_args().workloads or [*MODELS, "streams"]
    print(f"{devices()['opencl:0']}; PyTorch {torch.__version__}")
    for workload in workloads:
        race_streams() if workload == "streams" else race_model(workload)


if __name__ == "__main__":
    main()
