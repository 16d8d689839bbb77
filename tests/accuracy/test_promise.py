"""What docs/precision.md promises, output by output, for each algorithm and over kinds of weights and inputs."""

import os
import zlib
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphexec as gx
from graphexec.cpu import tuning
from graphexec.ops.backward.conv import ConvWeightGradient
from graphexec.ops.windows import Conv, Slide
from tests.accuracy.kinds import INPUTS, STRUCTURED_WEIGHTS, WEIGHTS, draw
from tests.kernels.harness import implementations, normal, run

BOUND, TYPICAL = 5e-5, 1e-6  # of the sum of the magnitudes of an output's terms
SEED = int(os.environ.get("GRAPHEXEC_TEST_SEED", 0))
SAME = Slide(3, 1, 1, 1, 1)


@pytest.fixture(autouse=True)
def pair_trick_on_any_cpu(monkeypatch):
    monkeypatch.setattr(tuning, "CPU", tuning.ZEN_5)


class Layer(NamedTuple):
    algorithm: str  # in the name of one of its steps, on dense weights
    window: tuple[Slide, ...]  # empty for a matrix product
    space: tuple[int, ...]
    channels: int
    columns: int
    constant: bool = True
    threads: int = 3

    @property
    def taps(self):
        return tuple(slide.taps for slide in self.window)

    def weights(self, kind, rng):
        return draw(kind, rng, int(np.prod(self.taps)) * self.channels, self.columns)

    def inputs(self, rng):
        """One of each kind, as a batch."""
        return np.stack([draw(kind, rng, *self.space, self.channels) for kind in INPUTS.values()])

    def call(self, how, x, w, **options):
        filters = w.reshape(*self.taps, self.channels, self.columns)
        apply = Conv(self.window) if self.window else gx.matmul
        if self.constant:
            return how(lambda x: apply(x, x.graph.constant(filters)), x, threads=self.threads, **options)
        return how(apply, x, filters, threads=self.threads, **options)


LAYERS = {
    "pairs": Layer("paired", (), (21,), 768, 400),
    "pairs, in blocks": Layer("paired", (), (21,), 1700, 70),
    "pairs, shallow": Layer("paired", (), (37,), 64, 330),
    "weights that vary": Layer("gemm", (), (37,), 300, 70, constant=False),
    "im2col": Layer("paired", (Slide(3, 2, 1, 1, 1),) * 2, (11, 13), 32, 72),
    "direct": Layer("direct", (Slide(3, 2, 1, 1, 1),) * 2, (11, 13), 16, 12),
    "winograd": Layer("winograd 4x4", (SAME, SAME), (19, 23), 32, 40),
    "winograd with pairs": Layer("winograd 4x4 float32 paired", (SAME, SAME), (11, 16), 104, 96),
    "winograd, small tiles": Layer("winograd 2x2", (SAME, SAME), (2, 6), 128, 128),
    "winograd in stages": Layer("winograd input", (SAME, SAME), (4, 8), 64, 96, threads=4),
    "winograd, weights that vary": Layer("winograd 4x4", (SAME, SAME), (19, 23), 32, 40, constant=False),
    "winograd on a volume": Layer("winograd 4x4", (Slide(3, 2, 1, 1, 1), SAME, SAME), (4, 12, 11), 32, 40),
    "winograd, dilated": Layer("winograd", (Slide(3, 1, 2, 2, 2),) * 2, (15, 16), 64, 64),
    "toom-cook": Layer("toom", (Slide(3, 1, 1, 1, 1),), (150,), 104, 96),
    "toom-cook in pieces": Layer("toom", (Slide(11, 1, 3, 15, 15),), (317,), 48, 48),
    "toom-cook on lines": Layer("toom", (Slide(5, 1, 1, 2, 2),) * 2, (9, 23), 24, 40),
    "toom-cook, weights that vary": Layer("toom", (Slide(5, 1, 1, 2, 2),) * 2, (9, 23), 24, 40, constant=False),
    "toom-cook in pieces that vary": Layer("toom", (Slide(11, 1, 3, 15, 15),), (317,), 48, 48, constant=False),
}
on_each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


@pytest.fixture
def rng(request):
    return np.random.default_rng([SEED, zlib.crc32(request.node.name.encode())])


def patches(x, window):
    """The terms of each output, in float64: (batch, *positions, taps * channels)."""
    if not window:
        return x.astype(float)
    x = np.pad(x.astype(float), [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)])
    for axis, slide in enumerate(window, 1):
        x = sliding_window_view(x, slide.extent, axis)[..., :: slide.dilation]
        x = x[(slice(None),) * axis + (slice(None, None, slide.stride),)]
    return np.moveaxis(x, len(window) + 1, -1).reshape(*x.shape[: len(window) + 1], -1)


def relative_errors(actual, a, b):
    """Of each element of a @ b, over the magnitudes of its terms."""
    return np.abs(actual - a @ b) / (np.abs(a) @ np.abs(b) + 1e-300)


def assert_promise_kept(actual, a, b):
    """The first axis of `a` runs over the kinds of input."""
    errors = relative_errors(actual, a, b.astype(float))
    assert {kind: each.max() for kind, each in zip(INPUTS, errors, strict=True) if not each.max() <= BOUND} == {}
    assert max(map(np.median, errors)) <= TYPICAL
    if (b == np.rint(b)).all():
        is_whole = (a == np.rint(a)).all(-1, keepdims=True) & (np.abs(a) @ np.abs(b) < 2**24)
        assert not errors[is_whole].any()


@on_each_layer
def test_dense_weights_take_the_shortcut(layer, rng):
    steps = layer.call(implementations, layer.inputs(rng), layer.weights(WEIGHTS["dense"], rng))
    assert any(layer.algorithm in step for step in steps), steps


@on_each_layer
@pytest.mark.parametrize("kind", WEIGHTS)
def test_each_output_is_as_accurate_as_its_own_terms(layer, kind, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS[kind], rng)
    assert_promise_kept(layer.call(run, x, w), patches(x, layer.window), w)


@on_each_layer
@pytest.mark.parametrize("kind", STRUCTURED_WEIGHTS)
def test_structured_weights_keep_the_promise_in_fast(layer, kind, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS[kind], rng)
    assert_promise_kept(layer.call(run, x, w, precision="fast"), patches(x, layer.window), w)


@pytest.mark.parametrize("layer", [layer for layer in LAYERS.values() if not layer.window])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_one_hot_rows_are_exact_among_others(layer, kind, rng):
    x, w = layer.inputs(rng).reshape(-1, layer.channels), layer.weights(WEIGHTS[kind], rng)
    rows, ones = np.arange(0, len(x), 5), rng.integers(layer.channels, size=len(x))[::5]
    x[rows] = np.eye(layer.channels)[ones]
    np.testing.assert_array_equal(layer.call(run, x, w)[rows], w[ones])


@on_each_layer
@pytest.mark.parametrize("precision", ["float32", "fast"])
@pytest.mark.parametrize("share", [1, 0.02])
def test_selections_are_exact_even_among_dense_columns(layer, precision, share, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS["dense"], rng)
    columns = np.arange(layer.columns - 1, -1, -round(1 / share))
    picked = rng.integers(len(w), size=len(columns))
    w[:, columns] = np.eye(len(w))[:, picked]
    y = layer.call(run, x, w, precision=precision)
    np.testing.assert_array_equal(y[..., columns], patches(x, layer.window)[..., picked])


@on_each_layer
@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_flat_windows_give_equal_outputs(layer, precision, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS["dense"], rng)
    colour = normal(0, layer.channels)
    x[0] = x[-1] = colour
    x[1:-1, ..., layer.space[-1] // 3 :, :] = colour
    terms = patches(x, layer.window)
    is_flat = (terms == np.tile(colour, terms.shape[-1] // layer.channels)).all(-1)
    is_edge = (terms == terms[0, 0, terms.shape[2] // 2]).all(-1) if len(layer.window) == 2 else is_flat
    y = layer.call(run, x, w, precision=precision)
    assert is_edge.any()
    for region in is_flat, is_edge:
        assert (y[region] == y[region][:1]).all()


@on_each_layer
@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_results_do_not_depend_on_the_threads(layer, precision, rng):
    x, w = layer.inputs(rng), layer.weights(WEIGHTS["dense"], rng)
    one, many = (layer._replace(threads=n).call(run, x, w, precision=precision) for n in (1, 5))
    np.testing.assert_array_equal(one, many)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_the_faint_bands_of_a_spectrum_are_as_accurate_as_in_a_plain_sum(precision):
    time = np.arange(512)
    phases = 2 * np.pi * np.outer(time + 0.3, np.arange(1, 200)) / 512
    basis = (np.hanning(514)[1:-1, None] * np.hstack([np.cos(phases), np.sin(phases)])).astype("f")
    tones = np.sin(np.outer(np.linspace(0.01, 0.1, 40), time)).astype("f")
    plain, exact = run(gx.matmul, tones, basis), tones.astype(float) @ basis
    error = run(lambda x: x @ basis, tones, precision=precision) - exact
    assert np.median(np.abs(error)) <= 1.2 * np.median(np.abs(plain - exact))


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2, 3), (2, 70), (9, 40), (30, 2)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_long_sum_of_equal_terms(rows, columns, transposed):
    x, w = np.full((rows, 200_000), 0.1, "f"), np.full((200_000, columns), 0.7, "f")
    y = run(lambda x, w: x @ w.T, x, w.T.copy()) if transposed else run(gx.matmul, x, w)
    assert relative_errors(y, x.astype(float), w).max() <= BOUND


@pytest.mark.parametrize("shape", [(200_000,), (50_000, 3)])
def test_a_long_cumsum_of_equal_terms(shape):
    x = np.full(shape, 0.1, "f")
    np.testing.assert_allclose(run(lambda x: gx.cumsum(x, 0), x), x.astype(float).cumsum(0), rtol=BOUND)


@pytest.mark.parametrize(("taps", "channels", "filters", "groups"), [((30_000,), 1, 16, 16), ((101, 101), 3, 2, 1)])
def test_a_long_window_on_a_flat_image(taps, channels, filters, groups):
    x, w = (
        np.full((1, *(n + 8 for n in taps), channels * groups), 0.1, "f"),
        np.full((*taps, channels, filters), 0.7, "f"),
    )
    y = run(lambda x: Conv(tuple(map(Slide, taps)), groups)(x, x.graph.constant(w)), x)
    np.testing.assert_allclose(y, w[..., 0].size * float(x.flat[0]) * float(w.flat[0]), rtol=BOUND)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("upstream_kind", INPUTS)
def test_weight_gradients(kind, upstream_kind, rng):
    x, upstream = draw(INPUTS[kind], rng, 3, 32, 32, 64), draw(INPUTS[upstream_kind], rng, 3, 32, 32, 64)
    x, gradient = np.clip(x, -1e9, 1e9), ConvWeightGradient((SAME, SAME))
    assert "tile values" in implementations(gradient, x, upstream)
    a, b = patches(x, (SAME, SAME)).reshape(-1, 9 * 64).T, upstream.reshape(-1, 64).astype(float)
    errors = relative_errors(run(gradient, x, upstream).reshape(-1, 64), a, b)
    assert errors.max() <= BOUND
    assert np.median(errors) <= TYPICAL
    if {kind, upstream_kind} <= {"whole", "one-hot"}:
        assert not errors.any()
