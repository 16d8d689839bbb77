"""Linear attention's recurrence."""

import numpy as np
import pytest

from graphexec.ops.linear_attention import LinearAttention
from tests.kernels.harness import normal, reference, run, whole_numbers


def recurrence(delta):
    return lambda *inputs: inputs[0].graph.apply(LinearAttention(delta), inputs)


@pytest.mark.parametrize("delta", [False, True])
@pytest.mark.parametrize(("tokens", "queries", "depth", "width"), [(0, 1, 4, 4), (1, 1, 128, 128), (30, 2, 5, 77)])
def test_against_the_definition(delta, tokens, queries, depth, width):
    rows = (2, tokens, 3)
    decay = np.exp(-abs(normal(3, *rows, depth)))
    decay[:, 7:8] = 0
    q, k, v = normal(0, *rows, queries, depth), normal(1, *rows, depth) / depth, normal(2, *rows, width)
    inputs = [q, k, v, decay, abs(normal(4, *rows)), normal(5, 2, 3, depth, width)]
    for got, expected in zip(run(recurrence(delta), *inputs), reference(recurrence(delta), *inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-5)


def test_the_delta_rule_overwrites_what_a_key_held():
    keys = np.eye(4, dtype=np.float32)[[0, 1, 0]].reshape(1, 3, 1, 4)
    values, past = whole_numbers(0, 1, 3, 1, 20), whole_numbers(1, 1, 1, 4, 20)
    y, state = run(recurrence(True), keys[..., None, :], keys, values, keys * 0 + 1, np.ones((1, 3, 1), "f"), past)
    np.testing.assert_array_equal(y[..., 0, :], values)
    np.testing.assert_array_equal(state[0, 0], [values[0, 2, 0], values[0, 1, 0], *past[0, 0, 2:]])
