"""Activations that "fast" holds in 16 bits."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.opencl import narrowing
from graphexec.opencl.engine import engine_named
from graphexec.ops.attention import Attention
from tests.kernels.harness import graph_of, normal, reference, relative_error, run

pytestmark = pytest.mark.usefixtures("on_opencl")

W, FILTERS = normal(1, 64, 64) / 8, normal(2, 64, 64, 3, 3) / 24
LAYERS = {
    "product": lambda x: gx.relu(x @ W) @ W,
    "residual": lambda x: (y := gx.relu(x @ W)) @ W + y,
    "convolution": lambda x: gx.conv2d(gx.relu(gx.conv2d(x, FILTERS, padding=1)), FILTERS, padding=1),
    "norm": lambda x: gx.layer_norm(x, (64,)) @ W,
    "concatenation": lambda x: gx.concatenate([gx.tanh(x[..., :24]), x[..., 24:]], -1) @ W,
    "attention": lambda x: Attention(0.125)(x, x, x) @ W,
}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    if not engine_named("opencl").tensor_cores:
        pytest.skip("only tensor cores round their operands")
    monkeypatch.setattr(narrowing, "_FEWEST_BYTES", 0)


def is_narrowed(function, x, precision="fast"):
    program, _ = gx.compile(graph_of(function, [x]), "opencl", precision=precision).runner().prepare([x])
    return any("define NARROW_A 1" in source.text for source in program.plan.code)


@pytest.mark.parametrize("name", ["product", "convolution", "norm", "concatenation"])
def test_each_kind_of_kernel_writes_them(name):
    x = normal(0, 1, 64, 5, 64)
    assert is_narrowed(LAYERS[name], x)
    assert not is_narrowed(LAYERS[name], x, "float32")
    assert relative_error(run(LAYERS[name], x, precision="fast"), reference(LAYERS[name], x)) < 1e-3


@pytest.mark.parametrize("tokens", [5, 500])
def test_attention_writes_them(tokens):
    x = normal(0, 1, 1, tokens, 64)
    assert relative_error(run(LAYERS["attention"], x, precision="fast"), reference(LAYERS["attention"], x)) < 1e-3


@pytest.mark.parametrize("name", ["product", "residual"])
def test_they_keep_the_range_of_float32_and_its_special_values(name):
    x = normal(0, 70, 64) * np.logspace(-30, 36, 70, dtype="f")[:, None]
    x[9] = 0
    x[:3, 5] = np.inf, -np.inf, np.nan
    actual = run(LAYERS[name], x, precision="fast")
    assert not np.isfinite(actual[:3]).any()
    assert not actual[9].any()
    rest = np.r_[3:9, 10:70]
    assert relative_error(actual[rest].astype(float), reference(LAYERS[name], x[rest]).astype(float), 1).max() < 2e-3


def test_a_lone_infinity_keeps_its_sign():
    x = normal(0, 70, 64)
    x[:2, 5] = np.inf, -np.inf
    np.testing.assert_array_equal(run(lambda x: gx.sinh(x) @ W, x, precision="fast")[:2], x[:2, 5:6] * W[5])


def test_a_residual_stays_wide():
    x = normal(0, 1, 64, 5, 64)
    assert not is_narrowed(LAYERS["residual"], x)
    assert not is_narrowed(LAYERS["residual"], x, "float32")
    assert relative_error(run(LAYERS["residual"], x, precision="fast"), reference(LAYERS["residual"], x)) < 1e-3


def test_an_infinity_in_a_residual_spares_its_neighbours():
    x = normal(0, 70, 64)
    x[0, 5] = np.inf
    actual = run(lambda x: gx.tanh((y := gx.sinh(x)) @ W) + y, x, precision="fast")
    np.testing.assert_allclose(actual[0], np.sign(W[5]) + np.sinh(x[0]), rtol=0, atol=1e-5)


def test_what_another_kernel_reads_stays_wide():
    assert not is_narrowed(lambda x: ((y := gx.relu(x @ W)) @ W, gx.softmax(y)), normal(0, 70, 64))
