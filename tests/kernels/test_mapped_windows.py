"""Elementwise maths that runs within the window after it, or writes into the padded rows that follow."""

import ml_dtypes
import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu.passes import fused_depthwise_block
from graphexec.ops.movement import pad_constant
from graphexec.ops.windows import Conv, Pool, Slide
from tests.kernels.harness import check, implementations, run, whole_numbers

WINDOWS = [(Slide(2, 2),) * 2, (Slide(3, 2, 1, 1, 1),) * 2, (Slide(3, 1, 2, 2, 2),) * 2, (Slide(2, 3), Slide(1, 1))]


@pytest.fixture(autouse=True)
def whatever_the_cache(monkeypatch):
    monkeypatch.setattr(fused_depthwise_block, "_SMALLEST_PASSED", 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("window", WINDOWS)
def test_pooling_of_narrow_floats(window, dtype):
    x = whole_numbers(0, 3, 31, 29, 37).astype(dtype)
    x[1, 4, 5, 6] = np.nan
    x[2, 9, 0, 36] = np.inf
    for kind in ("max", "sum"):
        pool = Pool(kind=kind, window=window)
        assert any(name.startswith("elementwise > ") for name in implementations(pool, x, threads=3))
        exact = pool.reference(x.astype(np.float32))
        np.testing.assert_array_equal(run(pool, x).astype(np.float32), exact)


@pytest.mark.parametrize("channels", [3, 24])
@pytest.mark.parametrize("window", WINDOWS)
def test_maths_before_a_depthwise_convolution(window, channels):
    x, shift = whole_numbers(0, 2, 90, 70, channels), whole_numbers(1, channels)
    filters = whole_numbers(2, *(slide.taps for slide in window), 1, channels)

    def layer(x, shift, filters):
        return Conv(window, channels)(gx.relu(x + shift), filters)

    assert implementations(layer, x, shift, filters, threads=3) == ["elementwise > depthwise"]
    check(layer, x, shift, filters)


def test_a_result_is_written_into_its_padded_rows():
    def layer(x, w):
        return pad_constant(x @ w, [(0, 0), (0, 5)], 7)

    arrays = whole_numbers(0, 50, 9), whole_numbers(1, 9, 11)
    assert implementations(layer, *arrays).count("copy") == 1
    check(layer, *arrays)
