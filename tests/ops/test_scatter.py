import numpy as np
import pytest

from graphexec.errors import OutOfRangeError, ShapeError
from graphexec.ops import scatter
from tests.arrays import indices, noise
from tests.ops.oracles import assert_close, onnx_node, run

X = noise(4, 5, 6)
REDUCTIONS = ["none", "add", "mul", "max", "min"]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather(axis):
    where = indices(X.shape[axis], 3, 5, 2)
    found = run(lambda x, i: scatter.gather(x, axis, i), X, where, varying=[0, 2])
    assert_close(found, onnx_node("GatherElements", X, where, axis=axis))


def test_take_along_axis_broadcasts():
    where = indices(5, 1, 7, 6)
    assert_close(run(lambda x, i: scatter.take_along_axis(x, i, 1), X, where), np.take_along_axis(X, where, 1))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, 2])
def test_scatter(axis, reduce):
    operands = X, indices(X.shape[axis], 4, 3, 5), noise(4, 3, 5)
    found = run(lambda x, i, u: scatter.scatter(x, axis, i, u, reduce), *operands)
    assert_close(found, onnx_node("ScatterElements", *operands, axis=axis, reduction=reduce))


@pytest.mark.parametrize(("batch_dims", "where"), [(0, indices([4, 5], 2, 3, 2)), (1, indices([5, 6], 4, 3, 2))])
def test_gather_nd(batch_dims, where):
    found = run(lambda x, i: scatter.gather_nd(x, i, batch_dims), X, where, varying=[0, 1])
    assert_close(found, onnx_node("GatherND", X, where, batch_dims=batch_dims))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_nd_takes_repeated_indices_in_order(reduce):
    operands = X, indices([4, 5], 5, 6, 2), noise(5, 6, 6)
    found = run(lambda *values: scatter.scatter_nd(*values, reduce), *operands)
    assert_close(found, onnx_node("ScatterND", *operands, reduction=reduce, reference=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scatter.gather(x, 1, [[[5]]]),
        lambda x: scatter.scatter(x, 1, [[[-6]]], 1.0),
        lambda x: scatter.gather_nd(x, [[0, 5]]),  # in range once flattened
        lambda x: scatter.scatter_nd(x, [[1, -6, 0]], [1.0]),
    ],
)
def test_an_index_out_of_range_is_refused(function):
    with pytest.raises(OutOfRangeError, match="size 5"):
        run(function, X)


def test_indices_wider_than_the_tensor_are_refused():
    with pytest.raises(ShapeError):
        run(lambda x, i: scatter.gather(x, 0, i), X, indices(4, 4, 6, 6))
