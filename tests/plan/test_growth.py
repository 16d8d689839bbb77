"""A small first call does not decide the algorithms for far larger ones, and plans stay few."""

import threading

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import noise

NETWORKS = {
    "winograd": lambda x: gx.conv2d(x, noise(32, 32, 3, 3), padding=1),
    "dilated": lambda x: gx.conv2d(x, noise(128, 32, 3, 3), padding=4, dilation=4),
    "toom": lambda x: gx.conv2d(x, noise(32, 32, 1, 7), padding=(0, 3)),
    "direct": lambda x: gx.conv2d(x, noise(8, 32, 2, 2), stride=2),
    "bands": lambda x: gx.conv2d(gx.max_pool(gx.conv2d(x, noise(128, 32, 1, 1)), (2, 2)), noise(32, 128, 1, 1)),
}


def model_of(name, threads=2):
    graph = gx.Graph()
    graph.output("y", NETWORKS[name](graph.input("x", ("batch", 32, "height", "width"), "float32")))
    return gx.compile(graph, threads=threads)


def algorithms(model, x):
    return sorted(step.implementation for step in model.runner().prepare([x])[0].plan.steps)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_tiny_warm_up_changes_nothing(name, threads):
    model, tiny, large = model_of(name, threads), noise(1, 32, 2, 2), noise(1, 32, 192, 192)
    before = model.run({"x": tiny})["y"]
    assert algorithms(model, large) == algorithms(model_of(name, threads), large)
    np.testing.assert_array_equal(model.run({"x": tiny})["y"], before)


def test_a_plan_that_is_right_serves_until_a_better_one_is_ready():
    model, fresh, large = model_of("winograd"), model_of("winograd"), {"x": noise(1, 32, 48, 48)}
    model.run({"x": noise(1, 32, 2, 2)})
    best = fresh.run(large)["y"]
    with model.device.compiling:  # the better plan cannot be compiled meanwhile
        for _ in range(12):
            np.testing.assert_allclose(model.run(large)["y"], best, atol=1e-3)
        assert len(model.runner().programs) == 1
        (compiler,) = (thread for thread in threading.enumerate() if thread.name == "graphexec compiler")
    compiler.join()
    assert len(model.runner().programs) == 2
    np.testing.assert_array_equal(model.run(large)["y"], best)


@pytest.mark.parametrize("name", NETWORKS)
def test_growing_batches_take_few_plans_and_the_same_for_any_threads(name):
    runners = [model_of(name, threads).runner() for threads in (1, 8)]
    for batch in range(1, 200, 3):
        for runner in runners:
            runner.prepare([np.empty((batch, 32, 6, 6), np.float32)])
        assert len(runners[0].programs) == len(runners[1].programs) <= 4
