"""Weights that are quantised in blocks."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.quantised import BlockMatMul
from tests.kernels.harness import check, implementations, normal

pytestmark = pytest.mark.usefixtures("on_opencl")


def layer(bits, block, depth, columns, zeros):
    rng, grid = np.random.default_rng(0), (columns, -(-depth // block))
    packed = rng.integers(0, 256, (*grid, block * bits // 8), np.uint8)
    zero_points = rng.integers(0, 2**bits, grid if zeros else ()).astype(zeros or "uint8")
    parts, bias = (packed, normal(1, *grid), zero_points), normal(2, columns)
    return lambda x: gx.relu(BlockMatMul(bits, block)(x, *map(x.graph.constant, parts)) + bias)


@pytest.mark.parametrize("rows", [3, 40, 400])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "columns", "zeros"),
    [
        (4, 32, 576, 70, None),
        (4, 128, 200, 33, "uint8"),
        (8, 16, 96, 20, "uint8"),
        (2, 32, 64, 20, "uint8"),
        (4, 16, 37, 20, "float32"),
        (4, 32, 1024, 2201, None),
    ],
)
def test_products(bits, block, depth, columns, zeros, rows):
    check(layer(bits, block, depth, columns, zeros), normal(3, 1, rows, depth), tolerance=2e-6)


def test_fast_products():
    check(layer(4, 32, 300, 70, "uint8"), normal(3, 40, 300), tolerance=1e-3, precision="fast")


def test_the_weights_stay_narrow():
    function = layer(4, 32, 576, 70, None)
    assert implementations(function, normal(3, 1, 576)) == ["gemv 4-bit blocks"]
    assert implementations(function, normal(3, 40, 576))[0].startswith(("dequantise", "gemm"))
    assert implementations(function, normal(3, 400, 576))[0] in ("dequantise", "pack")
