"""A plan is right at every size that passes its guards, and few are made."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphexec as gx
from graphexec.cpu import Cpu
from graphexec.ir.evaluate import evaluate
from graphexec.ir.size import substitute
from graphexec.ops.views import View
from tests.arrays import noise
from tests.kernels.harness import guarded, poisoned
from tests.onnx.models import ints, parse
from tests.random_graphs import random_feeds, random_graph
from tests.serving.models import encoder, tokens

SIZES = [{}, {"batch": 1, "length": 1}, {"batch": 3, "length": 4}, {"batch": 1, "length": 9}, {"batch": 0}]


def needs_a_batch(graph):
    """Whether it takes a row out of one."""

    def vanishes(value):
        return substitute(value.size, lambda symbol: 0 if symbol.name == "batch" else symbol.sample) == 0

    views = [node for node in graph.live_nodes() if isinstance(node.op, View)]
    return any(vanishes(node.inputs[0]) and not vanishes(node.outputs[0]) for node in views)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_rewrites_and_reuse_on_and_off(seed):
    graph = random_graph(seed)
    inputs, outputs = {name: x.dtype for name, x in graph.inputs.items()}, tuple(graph.outputs)
    requests = [random_feeds(graph, seed, **sizes) for sizes in SIZES[: len(SIZES) - needs_a_batch(graph)]]
    cases = [(feeds, evaluate(graph, feeds)) for feeds in requests]
    for rewrites, reuse in [(True, True), (seed % 2 == 0, seed % 2 == 1)]:
        cpu = Cpu("float32", 2, rewrites, reuse)
        runner = cpu.runner(inputs, outputs, None)  # which cannot compile: the one plan must serve every size
        runner.programs.append(cpu.link(cpu.lower(graph).plan))
        for feeds, expected in cases:
            arrays = [guarded(x) for x in feeds.values()]
            into = [poisoned(y.shape, y.dtype) for y in expected.values()]
            runner.execute(arrays, into, poisoned((runner.prepare(arrays)[1],), np.uint8))
            for actual, wanted in zip(into, expected.values(), strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-4, equal_nan=False)


def assert_like_the_reference(proto, model, **shapes):
    feeds = {name: noise(*shape) for name, shape in shapes.items()}
    (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_allclose(model.run(feeds)["y"], expected, atol=1e-5 * abs(expected).max(initial=0), strict=True)


def test_new_sizes_need_no_new_plan():
    model = gx.load(encoder(8))
    for batch, length in [(1, 1), (2, 7), (0, 3), (5, 1), (1, 300)]:
        model.run(tokens(batch, length))
    assert len(model.runner().programs) == 1


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_padding_that_is_0_by_chance_needs_no_new_plan(mode):
    steps = "n = Shape(x)  short = Neg(n)  extra = Mod(short, four)  widths = Concat<axis=0>(zero, extra)"
    text = f'(float[N] x) => (float[?] y) {{ {steps}  y = Pad<mode="{mode}">(x, widths) }}'
    proto = parse(text, zero=ints(0), four=ints(4))
    model = gx.load(proto)
    for length in (8, 9, 14, 12):
        assert_like_the_reference(proto, model, x=(length,))
    assert len(model.runner().programs) == 1


def test_each_way_to_broadcast_has_a_plan():
    proto = parse("(float[A] x, float[B] z) => (float[?] y) { y = Sub(x, z) }")
    model = gx.load(proto)
    for x, z in [(3, 3), (1, 4), (5, 1), (1, 1), (7, 7), (1, 2), (0, 1), (0, 0)]:
        assert_like_the_reference(proto, model, x=(x,), z=(z,))
    assert len(model.runner().programs) == 3


def test_a_plan_in_use_outlasts_many_others():
    body = "n = Shape(x)  r = Cast<to=1>(n)  scale = Log(r)  y = Resize(x, , scale)"  # a plan for each length
    runner = gx.load(parse(f"(float[N] x) => (float[?] y) {{ {body} }}")).runner()
    favourite, _ = runner.prepare([noise(2)])
    for length in range(3, 25):
        runner.prepare([noise(length)])
        assert runner.prepare([noise(2)])[0] is favourite
    assert len(runner.programs) == 16


@pytest.mark.parametrize("body", ["Slice(x, zero, end, zero, two)", "Reshape(x, column)"], ids=["quotient", "product"])
def test_a_derived_size_of_one_broadcasts(body):
    constants = {"zero": ints(0), "end": ints(2**62), "two": ints(2), "column": ints(-1, 1)}
    proto = parse(f"(float[A, B] x, float[C, 1] z) => (float[?, ?] y) {{ a = {body}  y = Add(a, z) }}", **constants)
    model = gx.load(proto)
    for x, z in [((1, 1), 5), ((1, 1), 2), ((2, 1), 1), ((3, 1), 1), ((1, 1), 1)]:
        assert_like_the_reference(proto, model, x=x, z=(z, 1))


@pytest.mark.parametrize("axes", [1, 2])
def test_a_residual_that_the_chain_reads_again_is_not_overwritten(axes):
    shape, taps = (1, 32, *[[600], [24, 24]][axes - 1]), [[7], [3, 3]][axes - 1]
    body = f"r = Conv(x, v)  c = Conv<pads={[taps[0] // 2] * 2 * axes}>(x, w)  s = Add(r, c)  p = Mul(s, r)"
    weights = {"w": noise(32, 32, *taps), "v": noise(32, 32, *[1] * axes)}
    proto = parse(f"(float{list(shape)} x) => (float[] y) {{ {body}  y = Conv(p, v) }}", **weights)
    assert_like_the_reference(proto, gx.load(proto), x=shape)


@pytest.mark.parametrize(("code", "dtype"), [(6, "int32"), (12, "uint32"), (13, "uint64")])
def test_sizes_as_other_integers(code, dtype):
    model = gx.load(parse(f"(float[N, M] x) => (float[2] y) {{ s = Shape(x)  y = Cast<to={code}>(s) }}"))
    for shape in [(2, 3), (0, 7)]:
        np.testing.assert_array_equal(model.run({"x": noise(*shape)})["y"], np.array(shape, dtype), strict=True)


def test_attention_over_no_heads():
    body = "k = Transpose<perm=[0, 1, 3, 2]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)"
    model = gx.load(parse(f"(float[2, 0, N, 4] x) => (float[] y) {{ {body} }}"))
    assert model.run({"x": noise(2, 0, 3, 4)})["y"].shape == (2, 0, 3, 4)
