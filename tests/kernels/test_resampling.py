"""Resizing, padding from the inside, and group norm."""

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec.builder.graph import Graph, GraphSource
from graphexec.model import Model
from graphexec.ops.channel_norms import batch_moments, group_moments, group_norm
from graphexec.ops.norms import LayerNorm
from graphexec.ops.resample import pad
from graphexec.ops.resizing import resize
from graphexec.ops.views import moveaxis
from tests.kernels.harness import check, guarded, implementations, normal, reference, run, whole_numbers

FILTERS = [{"mode": "nearest"}, {"mode": "linear"}, {"mode": "cubic"}, {"mode": "linear", "antialias": True}]


@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize("channels", [1, 3, 70])
@pytest.mark.parametrize(
    "sizes", [{1: 30, 2: 5}, {1: 2, 2: 41}, {2: 1}, {2: 19}, {0: 5, 1: 4, 2: 3}, {0: 3, 2: 0}], ids=str
)
def test_resize(sizes, channels, options):
    x = normal(0, 2, 9, 13, channels)
    check(lambda x: resize(x, list(sizes), list(sizes.values()), **options), x, tolerance=1e-6)


@pytest.mark.parametrize("options", FILTERS[1:], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("channels", [1, 3, 70])
@pytest.mark.parametrize("sizes", [{1: 9, 2: 11}, {1: 7}, {2: 5}, {1: 20, 2: 150}, {1: 50, 2: 40}], ids=str)
def test_shrinking_an_image(sizes, channels, dtype, options):
    x = (whole_numbers(0, 2, 47, 101, channels, limit=127) + 128).astype(dtype)

    def function(x, means):
        return (resize(x.astype("float32"), list(sizes), list(sizes.values()), **options) - means) / 3

    check(function, x, normal(1, channels), tolerance=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("channels", [1, 20, 70, 600])
def test_a_resize_stores_another_dtype_in_one_step(mode, channels):
    def function(x):
        return resize(x, (1, 2), (36, 52), mode=mode).astype("float16")

    x = whole_numbers(0, 2, 9, 13, channels)
    assert len(implementations(function, x)) == 1
    check(function, x)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_pad(dtype):
    x = (normal(0, 3, 40, 50) * 20 + 100).astype(dtype)
    check(lambda x: (pad(x, [(0, 0), (2, 3), (60, 1)], "reflect"), pad(x, [(1, 1), (0, 0), (0, 0)], "wrap")), x)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 37, 1), (2, 21, 3)])
def test_pad_copies_the_middle(mode, shape):
    x, widths = normal(0, *shape), [(1, 0), (2, 5), (0, 0)]
    np.testing.assert_array_equal(run(lambda x: pad(x, widths, mode), x), np.pad(x, widths, mode))


@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 1, 3), 1), ((0, 5, 4), 2), ((2, 0, 4), 2), ((3, 20, 17, 42), 6), ((1, 129, 19), 19)]
)
def test_group_norm(shape, groups):
    x, weight = normal(0, *shape) + normal(1, shape[-1]), normal(2, shape[-1])
    check(lambda x: group_norm(x, groups, weight, weight, axis=-1), x, tolerance=3e-6)
    check(lambda x: group_norm(x, groups, weight, weight), np.moveaxis(x, -1, 1).copy(), tolerance=3e-6)


def test_group_norm_survives_a_large_mean_and_passes_nan_on():
    x = np.round(normal(0, 2, 300, 8) * 4) / 4 + np.float32(9000)
    x[1, 200, 5] = np.nan
    assert "moments" in implementations(lambda x: group_norm(x, 4, axis=-1), x)
    check(lambda x: group_norm(x, 4, axis=-1), x, tolerance=5e-4)


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_tables_are_made_at_run_time_for_sizes_that_vary(options):
    graph = Graph()
    x = graph.input("x", ("height", "width", 2), "float32")
    graph.output("y", resize(x, (0, 1), scales=(0.5, 2.5), **options))
    runner = Model(GraphSource(graph)).runner()
    for image in normal(0, 9, 13, 2), normal(1, 40, 300, 2), normal(2, 2, 1, 2):
        expected = reference(lambda x: resize(x, (0, 1), scales=(0.5, 2.5), **options), image)
        np.testing.assert_allclose(runner.execute([guarded(image)])[0], expected, atol=1e-5)
        assert "numpy" not in [step.kernel for step in runner.prepare([image])[0].plan.steps]


def test_a_norm_over_time_is_not_transposed():
    def function(x):
        return moveaxis(LayerNorm(1e-5)(moveaxis(x, 1, 2)), 2, 1) * 2

    x = normal(0, 2, 50, 24)
    assert implementations(function, x) == ["partial moments", "moments", "elementwise", "elementwise"]
    check(function, x, tolerance=3e-6)


@pytest.mark.parametrize("channels", [1, 3, 20, 70])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("sizes", [(22, 81), (7, 13)])
def test_the_gradient_of_a_resize_is_its_adjoint(sizes, mode, channels):
    x, g = normal(0, 2, 11, 40, channels), normal(1, 2, *sizes, channels)

    def function(x, g):
        y = resize(x, (1, 2), sizes, mode=mode)
        return y, gx.grad(y, x, g)

    check(function, x, g, tolerance=2e-6)
    y, gradient = run(function, x, g)
    assert np.vdot(y.astype("d"), g) == pytest.approx(np.vdot(x.astype("d"), gradient), abs=1e-3)


@pytest.mark.parametrize("channels", [1, 20, 70])
def test_an_infinite_gradient_reaches_only_the_pixels_that_it_came_from(channels):
    x, g = normal(0, 2, 12, 12, channels), np.full((2, 4, 4, channels), np.inf, "float32")
    gradient = run(lambda x, g: gx.grad(resize(x, (1, 2), (4, 4)), x, g), x, g)
    assert (np.isposinf(gradient).sum(), (gradient == 0).sum()) == (g.size, x.size - g.size)


@pytest.mark.parametrize(("shape", "groups"), [((2, 6, 5, 7), 3), ((1, 4, 50, 60), 1), ((3, 2, 9), 2)])
def test_moments_of_planes(shape, groups):
    x = normal(0, *shape) + 100
    check(lambda x: (*group_moments(x, groups), *batch_moments(x)), x, tolerance=1e-5)


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_an_enlarged_output_is_transposed_while_it_is_small(options):
    def function(x):
        return moveaxis(resize(x * 2, [1, 2], [27, 50], **options), -1, 1)

    x = normal(0, 2, 7, 11, 21)
    assert implementations(function, x)[-1] in ("pick", "blend")
    check(function, x, tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("channels", [1, 3, 70])
@pytest.mark.parametrize("sizes", [{1: 4, 2: 5}, {1: 2, 2: 41}, {1: 3}, {1: 20, 2: 5}], ids=str)
def test_narrow_floats_are_resized(sizes, channels, dtype):
    def function(x):
        return resize(x.astype("float32"), list(sizes), list(sizes.values()), mode="linear")

    check(function, normal(0, 2, 9, 13, channels).astype(dtype), tolerance=1e-6)
