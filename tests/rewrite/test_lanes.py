"""Ops on too few channels to fill a vector become elementwise maths, and wide pools go axis by axis."""

import pytest

from graphexec.ops.views import moveaxis
from graphexec.ops.windows import Conv, Pool, Slide
from tests.arrays import noise
from tests.rewrite.checking import nodes_of, optimised, steps

PLANES = ("batch", 3, 12, 11)
PADDED = (Slide(3, 1, 2, 2, 1), Slide(2, 1, 1, 0, 1))
STRIDED = (Slide(3, 2), Slide(2, 3))


@pytest.mark.parametrize(
    ("kind", "window", "pools"),
    [("max", PADDED, 0), ("sum", PADDED, 0), ("max", STRIDED, 0), ("mean", STRIDED, 0), ("mean", PADDED, 1)],
)
def test_pooling_of_a_few_planes(kind, window, pools):
    graph = optimised(lambda x: Pool(kind, window)(moveaxis(x, 1, -1)), PLANES)
    assert len(nodes_of(graph, Pool)) == pools


@pytest.mark.parametrize(("window", "convolutions"), [(PADDED, 0), (STRIDED, 1)])
def test_a_filter_for_each_of_a_few_planes(window, convolutions):
    graph = optimised(lambda x: Conv(window, 3)(moveaxis(x, 1, -1), x.graph.constant(noise(3, 2, 1, 3))), PLANES)
    assert len(nodes_of(graph, Conv)) == convolutions


@pytest.mark.parametrize(("filters", "convolutions"), [(2, 0), (3, 0), (4, 1)])
def test_a_few_filters_on_one_plane(filters, convolutions):
    graph = optimised(lambda x: Conv(PADDED)(x, x.graph.constant(noise(3, 2, 1, filters))), ("batch", 22, 21, 1))
    assert len(nodes_of(graph, Conv)) == convolutions


@pytest.mark.parametrize("kind", ["max", "sum", "mean"])
@pytest.mark.parametrize(("taps", "pools"), [(3, 1), (5, 2)])
def test_a_wide_pool_goes_axis_by_axis(kind, taps, pools):
    window = (Slide(taps, 1, 1, taps // 2, taps // 2),) * 2
    assert steps(optimised(lambda x: Pool(kind, window)(x), ("batch", "height", 7, 8))) == ["Pool"] * pools
