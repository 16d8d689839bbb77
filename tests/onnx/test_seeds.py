"""A seed starts a stream of random numbers."""

import numpy as np
import pytest

import graphexec as gx
from tests.onnx.models import parse, run

NODES = [
    "y = RandomUniformLike<seed=1.0>(x)",
    "y = RandomNormalLike<seed=1.0>(x)",
    "y = RandomUniform<seed=0.0, shape=[2, 50]>()",
    "y = Bernoulli<seed=1.0>(x)",
    "y = Dropout<seed=1>(x, half, yes)",
    "i = Multinomial<seed=1.0, sample_size=50>(x) y = Cast<to=1>(i)",
]
X = np.full((2, 50), 0.5, np.float32)


@pytest.mark.parametrize("node", NODES)
def test_runs_differ_and_a_new_model_repeats_them(node):
    file = parse(f"(float[N, M] x) => (float[N, M] y) {{ {node} }}", half=np.float32(0.5), yes=True)
    first, second = ([model.run({"x": X})["y"].tobytes() for _ in range(3)] for model in map(gx.load, [file] * 2))
    assert first == second and len(set(first)) == 3


def test_a_new_plan_continues_the_stream():
    file = parse("(float[N, M] x) => (float[N, M] y) { h = RandomUniformLike<seed=1.0>(x) y = Identity(h) }")
    model = gx.load(file)
    parts = [model.run({"x": X[:1]})["y"], model.run({"x": X[:1]}, ["h"])["h"]]
    np.testing.assert_array_equal(np.concatenate(parts), run(file, x=X)[0])


def test_each_trip_of_a_loop_draws_anew():
    file = parse("""(int64 n) => (float[N, 4] y) {
        y = Loop<body = body (int64 i, bool on) => (bool still, float[4] r) {
            still = Identity(on)
            r = RandomNormal<seed=3.0, shape=[4]>() }>(n, "") }""")
    assert len(np.unique(run(file, n=np.array(5))[0])) == 20
