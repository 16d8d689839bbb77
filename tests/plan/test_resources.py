"""Weights are packed once, can be had back exactly, and go when their last plan does."""

import contextlib
import gc
import sysconfig
import weakref

import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import Cpu
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.graph import Graph
from graphexec.ir.source import trace
from graphexec.rewrite import optimise
from tests.arrays import noise
from tests.onnx.models import parse
from tests.serving.models import LOADERS, encoder, tokens


@pytest.fixture
def packed(monkeypatch):
    """Weak references to the memory of everything that gets packed."""
    made, pack = [], float_weights.pack

    def watched(*arguments, **options):
        result = pack(*arguments, **options)
        made.append(weakref.ref(result.memory))
        return result

    monkeypatch.setattr(float_weights, "pack", watched)
    return made


def test_plans_share_packed_weights(packed):
    model = gx.load(encoder())
    model.run(tokens())
    model.run(tokens() | {"gain": noise(1, 1)})
    model.run(tokens(), ["q"])
    assert len(model.runner().programs) == 2
    assert len(packed) == 1


def with_specials(w, *values):
    w[77, : len(values)] = values
    return w


WEIGHTS = {
    "plain": noise(200, 190),
    "bfloat16": (noise(200, 190).view(np.uint32) & 0xFFFF0000).view(np.float32),
    "float16": noise(200, 190).astype(np.float16).astype(np.float32),
    "float16 but for one": with_specials(noise(200, 190).astype(np.float16).astype(np.float32), 0.1),
    "denormal": with_specials(noise(200, 190), 1e-45, -3e-41, 1.2345678e-38, -0.0),
    "not finite": with_specials(noise(200, 190), np.inf, np.nan, 3e38),
}


@pytest.mark.parametrize("precision", ["float32", "fast"])
@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm<transB=1>(x, w)"])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_weights_come_back_exactly(kind, product, precision):
    w = WEIGHTS[kind]
    model = gx.load(parse(f"(float[N, K] x) => (float[] y) {{ y = {product} }}", w=w), precision=precision)
    feeds = {"x": noise(2, w.shape["transB" in product])}
    model.run(feeds)
    assert model.run(feeds, ["w"])["w"].tobytes() == w.tobytes()


def test_fast_keeps_no_second_copy_and_loses_nothing():
    w, feeds = noise(1100, 1100), {"x": noise(20, 1100)}
    proto = parse("(float[N, K] x) => (float[] y) { y = Gemm<transB=1>(x, w) }", w=w)
    model = gx.load(proto, precision="fast")
    original = weakref.ref(model.source.document.body.producers["w"].attributes["value"].array().base)
    model.run(feeds)
    assert original() is None
    np.testing.assert_array_equal(model.replace(precision="float32").run(feeds)["y"], gx.load(proto).run(feeds)["y"])


def test_a_twin_outlives_the_model_that_packed_the_weights():
    model = gx.load(encoder())
    expected, twin = model.run(tokens()), model.replace(threads=1)
    del model
    np.testing.assert_array_equal(twin.run(tokens())["y"], expected["y"])


@pytest.mark.parametrize("loader", LOADERS)
def test_a_dropped_model_frees_its_weights_at_once(packed, loader):
    model = LOADERS[loader](encoder())
    outputs = model.run(tokens())
    gc.disable()
    try:
        del model
        assert [memory() for memory in packed] == [None]
    finally:
        gc.enable()
    assert np.isfinite(outputs["y"]).all()


def test_a_plan_keeps_no_graph(monkeypatch):
    graphs, lower = [], Cpu.lower

    def watched(cpu, traced):
        lowered = lower(cpu, traced)
        graphs.extend(map(weakref.ref, (traced, lowered.steps[0].node.graph)))
        return lowered

    monkeypatch.setattr(Cpu, "lower", watched)
    model = gx.load(encoder())
    model.run(tokens())
    assert [graph() for graph in graphs] == [None, None]
    with pytest.raises(gx.Error, match=r"node .*Gather.*index 1000 "):
        model.run(tokens() | {"ids": np.full_like(tokens()["ids"], 1000)})


@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED") == 1, reason="its collector waits for the heap to grow")
def test_refused_requests_leave_nothing_behind():
    model = gx.load(parse("(float[N, 8] a, float[M, 8] b) => (float[N, 8] y) { y = Add(a, b) }"))
    gc.collect()
    for _ in range(1000):
        with contextlib.suppress(gx.Error):
            model.run({"a": noise(2, 8), "b": noise(3, 8)})
    assert gc.collect() < 10_000


def test_what_only_old_plans_used_is_freed():
    """Each length has a plan and a constant of its own, since the scale must be known."""
    body = 'n = Shape(x)  c = Cast<to=1>(n)  f = Log(c)  r = Resize<mode="linear">(w, , f)  y = ReduceSum(r)'
    model, counts = gx.load(parse(f"(float[N] x) => (float[] y) {{ {body} }}", w=noise(3))), []
    for length in range(3, 43):
        model.run({"x": noise(length)})
        counts.append(len(model.device.resources))
    assert counts[1] < counts[19] == counts[39]


def test_old_choices_of_outputs_are_forgotten():
    body = " ".join(f"v{index} = Mul(x, w{index})" for index in range(40))
    model = gx.load(
        parse(f"(float[9] x) => (float[9] v0) {{ {body} }}", **{f"w{i}": noise(9, seed=i) for i in range(40)})
    )
    for index in range(40):
        np.testing.assert_array_equal(model.run({"x": [1] * 9}, [f"v{index}"])[f"v{index}"], noise(9, seed=index))
    assert len(model.device.resources) <= 17


def test_each_pass_frees_its_graph_without_a_collection(monkeypatch):
    made, create = [], Graph.__init__

    def watched(graph, *arguments):
        create(graph, *arguments)
        made.append(weakref.ref(graph))

    source = gx.load(encoder()).source
    traced = trace(source, [feed.shape for feed in tokens().values()], [info.name for info in source.outputs])
    optimise(traced)  # patterns are traced once
    monkeypatch.setattr(Graph, "__init__", watched)
    gc.disable()
    try:
        result = optimise(traced)
        assert [graph for reference in made if (graph := reference()) and graph.outputs] == [result]
    finally:
        gc.enable()
