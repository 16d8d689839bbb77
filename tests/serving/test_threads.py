"""Results depend neither on the thread count nor on who else is running."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import Cpu
from graphexec.onnx.loading import read
from tests.arrays import noise
from tests.onnx.models import ints, parse
from tests.serving.models import assert_same, encoder, tokens

IMAGE = (2, 96, 13, 18)
LAYERS = {  # a body, the shape of x, and those of the weights
    "gemv": ("y = MatMul(x, w)", (1, 900), {"w": (900, 333)}),
    "few rows": ("y = MatMul(x, w)", (7, 900), {"w": (900, 333)}),
    "gemm": ("y = MatMul(x, w)", (131, 900), {"w": (900, 200)}),
    "gram": ("t = Transpose(x)  y = MatMul(x, t)", (77, 300), {}),
    "winograd": ("y = Conv<pads=[1, 1, 1, 1]>(x, w)", IMAGE, {"w": (128, 96, 3, 3)}),
    "strided": ("y = Conv<strides=[2, 2]>(x, w)", IMAGE, {"w": (128, 96, 3, 3)}),
    "depthwise": ("c = Conv<group=96>(x, w)  y = Gelu(c)", IMAGE, {"w": (96, 1, 3, 3)}),
    "transposed": ("y = ConvTranspose<strides=[2, 2]>(x, w)", IMAGE, {"w": (96, 40, 3, 3)}),
    "toom": ("y = Conv(x, w)", (1, 64, 500), {"w": (128, 64, 7)}),
    "attention": (
        "k = Transpose<perm=[0, 1, 3, 2]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)",
        (1, 3, 200, 64),
        {},
    ),
    "lstm": ("y = LSTM<hidden_size=128>(x, w, r)", (4, 19, 20), {"w": (1, 512, 20), "r": (1, 512, 128)}),
    "norms": ("n = InstanceNormalization(x, w, w)  y = Softmax(n)", IMAGE, {"w": (96,)}),
    "sum": ("y = ReduceSum(x)", (300_001,), {}),
    "column sums": ("y = ReduceMean(x, zero)", (3001, 50), {}),
    "cumsum": ("y = CumSum(x, zero)", (3001, 50), {}),
    "int8": ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", (300_001,), {}),
}


@pytest.mark.parametrize("precision", ["float32", "fast"])
@pytest.mark.parametrize("layer", LAYERS)
def test_results_do_not_depend_on_the_thread_count(layer, precision):
    body, shape, weights = LAYERS[layer]
    constants = {name: noise(*sizes) / 16 for name, sizes in weights.items()}
    model, x = parse(f"(float{list(shape)} x) => (float[] y) {{ {body} }}", zero=ints(0), **constants), noise(*shape)
    if layer in ("gemm", "winograd", "toom"):
        x.flat[x.size // 3] = np.inf  # its neighbours take the kernels' careful paths
    expected = gx.load(model, precision=precision, threads=1).run({"x": x})
    for threads in (2, 3, 7):
        assert_same(gx.load(model, precision=precision, threads=threads).run({"x": x}), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_eight_callers_get_the_results_of_one(load, threads):
    requests = [tokens(batch, length) for batch in (3, 1) for length in (40, 1, 17)]
    model, alone = load(encoder(), threads=threads), load(encoder(), threads=1)
    expected = [alone.run(feeds) for feeds in requests]

    def call(caller):
        for turn in range(12):
            index = caller * turn % len(requests)
            assert_same(model.run(requests[index]), expected[index])
            with pytest.raises(gx.Error, match=f"index {100 + caller} "):
                model.run(requests[0] | {"ids": np.full((3, 40), 100 + caller)})

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))


def test_models_of_different_thread_counts_take_turns_in_the_pool():
    models, feeds = [gx.load(encoder(), threads=threads) for threads in (2, 5, 3, 1)], tokens()
    expected = models[-1].run(feeds)
    with ThreadPoolExecutor(3) as callers:
        for outputs in callers.map(lambda model: model.run(feeds), models * 15):
            assert_same(outputs, expected)


def test_callers_that_arrive_together_compile_one_plan(monkeypatch):
    compiled, compile_, gate = [], Cpu.lower, threading.Barrier(8)
    monkeypatch.setattr(Cpu, "lower", lambda cpu, graph: compiled.append(graph) or compile_(cpu, graph))
    model = gx.load(encoder())
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: (gate.wait(), model.run(tokens())), range(8)))
    assert len(compiled) == 1


def test_a_model_does_not_wait_for_another_to_compile(monkeypatch):
    slow, quick, lower = gx.load(encoder()), gx.load(encoder()), Cpu.lower
    began, answered = threading.Event(), threading.Event()

    def stalling(cpu, graph):
        if cpu is slow.device:
            began.set()
            assert answered.wait(300)
        return lower(cpu, graph)

    monkeypatch.setattr(Cpu, "lower", stalling)
    with ThreadPoolExecutor(1) as caller:
        waiting = caller.submit(slow.run, tokens())
        began.wait()
        outputs = quick.run(tokens())
        answered.set()
        assert_same(waiting.result(), outputs)
    assert gc.isenabled()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_loading_pauses_the_collector_but_not_that_of_a_forked_child():
    began, forked = threading.Event(), threading.Event()

    def stalling(document):
        began.set()
        assert forked.wait(300)
        return document

    with ThreadPoolExecutor(1) as caller:
        waiting = caller.submit(read, encoder(), amend=stalling)
        began.wait()
        was_collecting = gc.isenabled()
        if (child := os.fork()) == 0:
            os._exit(0 if gc.isenabled() else 1)
        forked.set()
        waiting.result()
    assert os.waitpid(child, 0)[1] == 0
    assert gc.isenabled() and not was_collecting
