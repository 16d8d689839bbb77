"""RNN, GRU and LSTM."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.backward import vjps
from graphexec.ops.rnn import CELLS, recurrent
from tests.kernels.harness import check, implementations, normal, reference, run

VARIANTS = [
    ("rnn", {}),
    ("rnn", {"activations": [gx.relu] * 2}),
    ("gru", {}),
    ("gru", {"linear_before_reset": True}),
    ("lstm", {}),
    ("lstm", {"coupled": True, "clip": 0.75}),
    ("lstm", {"quantised": True}),
]


def weights(cell, directions, units):
    width = CELLS[cell].gates * units
    hidden = normal(2, directions, width, units) / np.float32(units**0.5)
    return normal(1, directions, width, 3), hidden, normal(3, directions, 2 * width)


def with_constants(cell, units, **options):
    constants = weights(cell, 1, units)
    return lambda x: recurrent(cell, x, *map(x.graph.constant, constants), **options)


@pytest.mark.parametrize(("cell", "options"), VARIANTS)
@pytest.mark.parametrize(("batch", "units"), [(1, 1), (1, 37), (11, 37)])
def test_every_operand(cell, options, batch, units):
    extras = [normal(4, 2, batch, units), normal(5, 2, batch, units), normal(6, 2, 3 * units)]
    operands = normal(0, 3, batch, 3), *weights(cell, 2, units), (np.arange(batch) + 3) % 4

    def function(*values):
        return recurrent(cell, *values[:5], values[5:7], *values[7:], direction="bidirectional", **options)

    operands = *operands, *extras[: 3 if cell == "lstm" else 1]
    assert cell in implementations(function, *operands)
    check(function, *operands, tolerance=3e-6)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0), (4, 1), (3, 37)])
def test_packed_weights(cell, steps, batch):
    function, x = with_constants(cell, 130, direction="reverse"), normal(0, steps, batch, 3)
    check(function, x, tolerance=5e-6)
    check(function, x, tolerance=2e-3, precision="fast")


def test_results_do_not_depend_on_threads():
    function, x = with_constants("lstm", 100), normal(0, 3, 21, 3)
    np.testing.assert_array_equal(run(function, x, threads=1)[0], run(function, x, threads=3)[0])


def test_nan_and_saturation_stay_in_their_sequence():
    x = normal(0, 3, 3, 3)
    x[1, 0, 0], x[:, 1] = np.nan, 1e4
    check(with_constants("lstm", 20), x, tolerance=3e-6)


def test_half_precision_has_the_kernel_too():
    operands = [array.astype("float16") for array in (normal(0, 3, 2, 3), *weights("lstm", 1, 5))]
    assert "lstm" in implementations(lambda *values: recurrent("lstm", *values), *operands)
    check(lambda *values: recurrent("lstm", *values), *operands, tolerance=3e-3)


def test_other_activations_are_unrolled():
    check(with_constants("gru", 5, activations=[gx.sigmoid, gx.relu]), normal(0, 3, 2, 3), tolerance=3e-6)


@pytest.mark.parametrize(("cell", "options"), [VARIANTS[index] for index in (0, 1, 3, 4)])
@pytest.mark.parametrize(("steps", "batch", "units"), [(0, 2, 3), (2, 0, 3), (1, 1, 1), (4, 3, 130), (3, 21, 37)])
def test_gradients_equal_those_of_the_unrolled_steps(monkeypatch, cell, options, steps, batch, units):
    states = [normal(seed, 2, batch, units) for seed in range(CELLS[cell].states)]
    operands = normal(0, steps, batch, 3), *weights(cell, 2, units), *states

    def function(*values):
        results = recurrent(cell, *values[:4], None, values[4:], direction="bidirectional", **options)
        return tuple(gx.grad(sum(gx.sum(result * result) for result in results), values))

    assert f"{cell} gradient" in implementations(function, *operands)
    assert implementations(function, *operands).count(cell) == 1
    check(function, *operands, tolerance=1e-5)
    found = run(function, *operands)
    np.testing.assert_equal(found, run(function, *operands, threads=1))
    monkeypatch.setattr(vjps, "is_usual", lambda *_: False)
    for actual, expected in zip(found, reference(function, *operands), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(initial=0))


def test_each_of_two_layers_runs_forwards_once_in_training():
    def function(x, *parameters):
        for _ in range(2):
            x = recurrent("lstm", x, *parameters)[0][:, 0]
        return tuple(gx.grad(gx.sum(x * x), parameters))

    operands = normal(0, 4, 2, 3), *weights("lstm", 1, 3)
    assert implementations(function, *operands).count("lstm") == 2
    check(function, *operands, tolerance=1e-5)


@pytest.mark.parametrize("batch", [1, 3])
def test_threads_share_the_units_of_a_gru_that_resets_first(batch):
    function, x = with_constants("gru", 420, direction="reverse"), normal(0, 3, batch, 3)
    check(function, x, tolerance=5e-6)
    np.testing.assert_equal(run(function, x, threads=1), run(function, x, threads=3))
