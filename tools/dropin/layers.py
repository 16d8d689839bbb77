"""Times mixtures of experts and linear attention, of Qwen 3.5's widths, beside ONNX Runtime's own kernels.

python -m tools.dropin.layers [--threads N]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import graphexec.onnxruntime
from graphexec.support.distance import distance

WIDTH = 2048
EXPERT_WIDTH = 512
EXPERTS = 32  # enough that a token's eight do not stay in the cache
HEADS = 32
HEAD_WIDTH = 128

Layer = tuple[bytes, Callable[[int], dict[str, Any]]]  # a model, and feeds for a number of tokens
random = np.random.default_rng(0)


def _noise(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def _model(op_type: str, fed: list[str], weights: list[Any], outputs: list[str], **attributes: Any) -> bytes:
    names = ["" if weight is None else f"w{index}" for index, weight in enumerate(weights)]
    node = helper.make_node(op_type, fed + names, outputs, domain="com.microsoft", **attributes)
    inputs, results = ([helper.make_tensor_value_info(name, 1, None) for name in part] for part in (fed, outputs))
    tensors = [numpy_helper.from_array(weight, name) for weight, name in zip(weights, names, strict=True) if name]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op_type, inputs, results, tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def _experts(op_type: str, matrix: Callable[[int, int], list[Any]], **attributes: Any) -> Layer:
    weights = [*matrix(2 * EXPERT_WIDTH, WIDTH), None, *matrix(WIDTH, EXPERT_WIDTH), None]
    attributes |= {"k": 8, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    model = _model(op_type, ["x", "logits"], weights, ["y"], **attributes)
    return model, lambda tokens: {"x": _noise(1, tokens, WIDTH), "logits": _noise(tokens, EXPERTS)}


def float_experts() -> Layer:
    return _experts("MoE", lambda columns, depth: [_noise(EXPERTS, columns, depth) / 40])


def int4_experts() -> Layer:
    def matrix(columns: int, depth: int) -> list[Any]:
        packed = random.integers(0, 256, (EXPERTS, columns, depth // 2), np.uint8)
        return [packed, _noise(EXPERTS, columns, depth // 32) / 200]

    return _experts("QMoE", matrix, block_size=32)


def linear_attention() -> Layer:
    def feeds(tokens: int) -> dict[str, Any]:
        q, k = _noise(2, 1, tokens, HEADS // 2 * HEAD_WIDTH) / HEAD_WIDTH**0.5
        decay, beta = abs(_noise(2, 1, tokens, HEADS)) / 4
        v = _noise(1, tokens, HEADS * HEAD_WIDTH)
        return {"q": q, "k": k, "v": v, "past": _noise(1, HEADS, HEAD_WIDTH, HEAD_WIDTH), "g": -decay, "beta": beta}

    model = _model("LinearAttention", list(feeds(1)), [], ["y", "present"], q_num_heads=HEADS // 2, kv_num_heads=HEADS)
    return model, feeds


def _timed(runtime: Any, model: bytes, calls: list[list[dict[str, Any]]], threads: int) -> list[tuple[float, Any]]:
    """For each list of calls, the median seconds and the last result."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model, options)
    outcomes = []
    for alike in calls:
        seconds = []
        for feeds in alike:
            start = time.perf_counter()
            result = session.run(None, feeds)
            seconds.append(time.perf_counter() - start)
        outcomes.append((float(np.median(seconds)), result))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=0)
    threads = parser.parse_args().threads
    onnxruntime.disable_telemetry_events()
    repeats = {256: 5, 1: 41}  # by the number of tokens
    for layer in (float_experts, int4_experts, linear_attention):
        model, feeds = layer()
        calls = [[feeds(tokens) for _ in range(count)] for tokens, count in repeats.items()]
        sides = [_timed(runtime, model, calls, threads) for runtime in (graphexec.onnxruntime, onnxruntime)]
        for tokens, (ours, result), (theirs, expected) in zip(repeats, *sides, strict=True):
            times = f"{ours * 1e3:7.2f} ms against {theirs * 1e3:7.2f} ms ({theirs / ours:.2f}x)"
            print(f"{layer.__name__:17} {tokens:3} tokens {times}   distance {distance(result, expected):.0e}")


if __name__ == "__main__":
    main()
