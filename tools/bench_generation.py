"""Races decoding and prefill in 4 bits against llama.cpp and onnxruntime-genai, and fails if a target is missed.

python -m tools.bench_generation [--model 1b] [--contexts 128 512] [--engines stream genai]

It needs the packages llama-cpp-python (compiled for this CPU), gguf, onnxruntime-genai and onnxruntime. Each engine has
a process of its own. They take turns, and the memory's bandwidth is read between turns, since it drifts.
"""

import argparse
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tools.decoders import files
from tools.decoders.engines import ENGINES, Engine

STEPS = 8  # in a turn
PEERS = ("llama.cpp", "llama.cpp-flash", "genai")
Rates = dict[int, dict[str, float]]  # tokens a second, by context and engine

_engine: Engine


def start(name: str, folder: Path, threads: int, context: int) -> None:
    global _engine
    _engine = ENGINES[name](folder, threads, context)
    prefill(32)
    decode(32)


def prefill(length: int) -> float:
    tokens = np.random.default_rng(0).integers(1, files.VOCABULARY, length).tolist()
    _engine.truncate(0)
    began = time.perf_counter()
    _engine.extend(tokens)
    return length / (time.perf_counter() - began)


def decode(context: int) -> float:
    _engine.truncate(context)
    token = _engine.extend([1])
    began = time.perf_counter()
    for _ in range(STEPS):
        token = _engine.extend([max(token, 1)])  # 0 would end the text
    return STEPS / (time.perf_counter() - began)


def peak_mebibytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def bandwidth(parts: np.ndarray) -> float:
    """Bytes a second, as a thread reads each part."""
    with ThreadPoolExecutor(len(parts)) as pool:
        began = time.perf_counter()
        list(pool.map(np.max, parts))
        return parts.nbytes / (time.perf_counter() - began)


def medians(turns: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(rates[name] for rates in turns) for name in turns[0]}


def race(arguments: argparse.Namespace) -> tuple[Rates, Rates, dict[str, float]]:
    """Decoding, prefill and peak memory. Decoding has the engine "limit" too."""
    longest = max(arguments.contexts)
    settings = files.folder(arguments.model), arguments.threads, longest + 2 * STEPS
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn) for name in arguments.engines}
    for name, worker in workers.items():
        worker.submit(start, name, *settings).result()

    def turn(job: Callable[[int], float], size: int) -> dict[str, float]:
        rates = {}
        for name, worker in workers.items():
            rates[name] = worker.submit(job, size).result()
            time.sleep(0.05)  # until its threads stop spinning
        return rates

    prefills: Rates = {}
    for length in sorted({min(512, longest), longest}):
        rates = medians([turn(prefill, length) for _ in range(arguments.turns if length <= 512 else 1)])
        prefills[length] = {name: rate for name, rate in rates.items() if "loop" not in name}
    memory = np.ones((arguments.threads, (512 << 20) // 4 // arguments.threads), np.int32)
    decodes: Rates = {}
    for context in sorted(arguments.contexts, reverse=True):
        step_bytes = files.LLAMAS[arguments.model].step_bytes(context)
        turns = [turn(decode, context) | {"limit": bandwidth(memory) / step_bytes} for _ in range(arguments.turns)]
        decodes[context] = medians(turns)
    return decodes, prefills, {name: worker.submit(peak_mebibytes).result() for name, worker in workers.items()}


def targets(decodes: Rates, prefills: Rates, peaks: dict[str, float]) -> Iterator[tuple[str, float, float]]:
    """Those that the engines which ran can judge: what is measured, its ratio, and the least that it should be."""
    peers = [name for name in PEERS if name in peaks]
    llamas = [name for name in peers if "llama" in name]

    def lead(rates: dict[str, float], others: list[str]) -> float:
        return rates["stream"] / max(rates[name] for name in others)

    for context, rates in sorted(decodes.items()):
        if "stream" in rates:
            yield f"decoding at {context} over the limit", lead(rates, ["limit"]), 0.7
        if {"loop", "onnxruntime-loop"} <= rates.keys():
            yield f"the loop at {context} over ONNX Runtime", rates["loop"] / rates["onnxruntime-loop"], 1.3
    if "stream" in peaks and peers:
        mean = math.prod(lead(rates, peers) for rates in decodes.values()) ** (1 / len(decodes))
        yield "decoding over the faster peer", mean, 1.7
        if 4096 in prefills:
            yield "prefill of 4096 over the faster peer", lead(prefills[4096], peers), 1.5
    if "stream" in peaks and llamas:
        if 512 in prefills:
            yield "prefill of 512 over llama.cpp", lead(prefills[512], llamas), 2
        yield "llama.cpp's peak memory over ours", min(peaks[name] for name in llamas) / peaks["stream"], 1


def main() -> int:
    from graphexec.cpu.threads import thread_count

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=files.LLAMAS, default="smollm")
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 512, 2048, 4096])
    parser.add_argument("--engines", choices=ENGINES, nargs="+", default=list(ENGINES))
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--turns", type=int, default=5)
    decodes, prefills, peaks = race(parser.parse_args())
    rows = {f"tokens/s at {context}": rates for context, rates in sorted(decodes.items())}
    rows |= {f"prefill of {length}": rates for length, rates in prefills.items()} | {"peak MiB": peaks}
    for title, row in rows.items():
        print(f"{title:18}", *(f"{name} {number:,.1f}" for name, number in row.items()), sep="   ")
    results = list(targets(decodes, prefills, peaks))
    for title, ratio, least in results:
        print(f"{title}: {ratio:.2f}" + (f", under the target of {least}" if ratio < least else ""))
    return any(ratio < least for _, ratio, least in results)


if __name__ == "__main__":
    raise SystemExit(main())
