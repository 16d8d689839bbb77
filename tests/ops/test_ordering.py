import numpy as np
import pytest

from graphexec.errors import ShapeError
from graphexec.ops import ordering
from tests.arrays import noise
from tests.ops.oracles import assert_close, onnx_node, run

TIED = noise(4, 9, 6).round()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("kind", ["max", "min"])
def test_arg_reduce(kind, last):
    found = run(lambda x: ordering.arg_reduce(kind, x, 1, True, last), TIED, varying=[1])
    assert_close(found, onnx_node(f"Arg{kind.title()}", TIED, axis=1, select_last_index=int(last)))


def test_argmax_of_everything():
    assert run(ordering.argmax, TIED) == TIED.argmax()


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [0, 3, 9])
def test_topk_keeps_ties_in_order(k, largest):
    expected = onnx_node("TopK", TIED, np.array([k]), outputs=2, axis=1, largest=int(largest))
    for pair in zip(run(lambda x: ordering.topk(x, k, 1, largest), TIED), expected, strict=True):
        assert_close(*pair)


def test_nan_sorts_as_the_largest():
    x = np.float32([1, np.nan, np.inf, -0.0, 0, np.nan])
    assert run(ordering.argsort, x).tolist() == [3, 4, 0, 2, 1, 5]
    assert run(lambda x: ordering.argsort(x, descending=True), x).tolist() == [1, 5, 2, 0, 3, 4]


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
def test_cumsum(exclusive, reverse):
    found = run(lambda x: ordering.cumsum(x, 1, exclusive, reverse), TIED, varying=[1])
    assert_close(found, onnx_node("CumSum", TIED, np.array(1), exclusive=exclusive, reverse=reverse))


def test_an_exclusive_product_starts_at_one():
    assert run(lambda x: ordering.cumprod(x, exclusive=True), np.array([2, 3, 4])).tolist() == [1, 2, 6]


@pytest.mark.parametrize("function", [lambda x: ordering.topk(x, 7), lambda x: ordering.argmax(x[:0], 0)])
def test_too_few_elements_are_refused(function):
    with pytest.raises(ShapeError):
        run(function, TIED)
