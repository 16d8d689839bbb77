"""Products that the model spells in float16 or bfloat16. Only "fast" rounds them further."""

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec.opencl.engine import engine_named
from graphexec.ops.quantised import block_matmul
from tests.kernels.harness import implementations, normal, reference, run, whole_numbers

pytestmark = pytest.mark.usefixtures("on_opencl")
in_each_type = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])

W, FILTERS = normal(1, 64, 72) / 8, normal(2, 48, 64, 3, 3) / 24
PACKED = np.random.default_rng(0).integers(0, 256, (72, 2, 16), np.uint8)
SCALES = 0.03 + normal(3, 72, 2) / 300
LAYERS = {
    "product": lambda x: x @ W.astype(x.dtype),
    "one row": lambda x: x[0, 0, :1] @ W.astype(x.dtype),
    "convolution": lambda x: gx.conv2d(x, FILTERS.astype(x.dtype), padding=1),
    "pointwise": lambda x: gx.conv2d(x, FILTERS[..., :1, :1].astype(x.dtype)),
    "blocks": lambda x: block_matmul(
        x, *map(x.graph.constant, (PACKED, SCALES.astype(x.dtype))), bits=4, block_size=32
    ),
}


def formats(function, x, precision):
    if not engine_named("opencl").tensor_cores:
        pytest.skip("only tensor cores round their operands")
    steps = [step.partition(" ") for step in implementations(function, x, precision=precision)]
    return [format_ for kind, _, format_ in steps if kind in ("gemm", "gemv", "convolution")]


@in_each_type
@pytest.mark.parametrize("name", LAYERS)
def test_each_output_is_within_a_rounding_or_two(name, dtype):
    x = normal(0, 1, 64, 5, 64).astype(dtype)
    actual, expected = (evaluate(LAYERS[name], x).astype(float) for evaluate in (run, reference))
    unit = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(actual, expected, rtol=unit, atol=1e-5)


@in_each_type
@pytest.mark.parametrize("name", LAYERS)
def test_the_weights_are_one_rounded_plane_only_in_fast(name, dtype):
    x = normal(0, 1, 64, 5, 64).astype(dtype)
    assert formats(LAYERS[name], x, "fast") == ["float16"]
    assert "float16" not in formats(LAYERS[name], x, "float32")


@pytest.mark.parametrize(("dtype", "outlier"), [(np.float16, 6e4), (ml_dtypes.bfloat16, 1e12)])
def test_an_outlier_costs_nothing_to_an_output_that_ignores_it(dtype, outlier):
    x, w = (normal(0, 700, 64) / 4).astype(dtype), W.astype(dtype)
    x[:, 3] = outlier
    w[3, 5] = 0
    expected = abs(x.astype(float)) @ w[:, 5].astype(float)
    actual = run(lambda x: abs(x) @ w, x)[:, 5].astype(float)
    np.testing.assert_allclose(actual, expected, rtol=float(ml_dtypes.finfo(dtype).eps), atol=1e-5)


@in_each_type
def test_whole_numbers_are_exact(dtype):
    x, w = whole_numbers(0, 70, 64, limit=2).astype(dtype), whole_numbers(1, 64, 72, limit=2).astype(dtype)
    np.testing.assert_array_equal(run(lambda x: x @ w, x), x.astype(float) @ w.astype(float))


def test_bfloat16_keeps_its_range():
    x = (normal(0, 70, 64) * np.logspace(-30, 36, 70, dtype="f")[:, None]).astype(ml_dtypes.bfloat16)
    actual, expected = (evaluate(LAYERS["product"], x).astype(float) for evaluate in (run, reference))
    assert (np.abs(actual - expected) <= 2**-7 * np.abs(expected) + 1e-5 * expected.std(1, keepdims=True)).all()
