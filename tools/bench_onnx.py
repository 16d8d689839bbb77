"""What an ONNX model costs beside its kernels: the time to load many nodes, and that of an If or a Loop's trip."""

import time
import timeit

import numpy as np
from onnx import helper, parser

import graphexec as gx

X = np.ones((1, 16), np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 21]> g '
BRANCH = """(bool c, float[N, 16] x) => (float[N, 16] y) {
    y = If<then_branch = a () => (float[N, 16] r) { r = Neg(x) },
           else_branch = b () => (float[N, 16] r) { r = Abs(x) }>(c) }"""
LOOP = """(int64 n, float[N, 16] x) => (float[N, 16] y) {
    y = Loop<body = body (int64 i, bool on, float[N, 16] a) => (bool still, float[N, 16] b) {
        still = Identity(on)
        b = Neg(a) }>(n, , x) }"""


def first_result_seconds(count: int) -> float:
    """For a residual network of `count` nodes."""
    model = parser.parse_model(HEADER + f"(float[N, 16] v0, float[16, 16] w) => (float[N, 16] v{count}) {{}}")
    for at in range(0, count, 4):
        block = [("MatMul", [f"v{at}", "w"]), ("Relu", [f"v{at + 1}"]), ("Add", [f"v{at + 2}", f"v{at}"])]
        for index, (op, inputs) in enumerate([*block, ("Softmax", [f"v{at + 3}"])], at + 1):
            model.graph.node.append(helper.make_node(op, inputs, [f"v{index}"]))
    contents, start = model.SerializeToString(), time.perf_counter()
    gx.load(contents).run({"v0": X, "w": np.eye(16, dtype=np.float32)})
    return time.perf_counter() - start


def run_seconds(text: str, **feeds: object) -> float:
    model = gx.load(parser.parse_model(HEADER + text))
    return min(timeit.repeat(lambda: model.run(feeds), number=20, repeat=20)) / 20


if __name__ == "__main__":
    for count in (2_000, 20_000):
        print(f"first result of {count} nodes: {first_result_seconds(count):.2f} s")
    print(f"a model of one If: {run_seconds(BRANCH, c=np.array(True), x=X) * 1e6:.1f} us")
    print(f"one trip of a Loop: {run_seconds(LOOP, n=np.array(100), x=X) * 1e4:.1f} us")
