"""Each builder function gives what its namesake in NumPy gives, whether sizes are fixed or vary."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.errors import Error
from graphexec.ir.dtypes import TensorType
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph
from graphexec.ops import views
from graphexec.ops.functional import arithmetic, arranging, counting, einsum

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 4, 6)).astype("float32")


def run(function, *arrays, varying=False):
    graph = Graph()
    feeds = {str(place): array for place, array in enumerate(arrays)}
    for name, array in feeds.items():
        shape = [graph.scope.symbol(f"{name}[{axis}]", n) if varying else n for axis, n in enumerate(array.shape)]
        graph.add_input(name, TensorType(array.dtype, tuple(shape)))
    graph.outputs["y"] = function(*graph.inputs.values())
    return evaluate(graph, feeds)["y"]


KEYS = np.s_[
    1, -1, ..., None, 1:, ::-1, 5:1:-2, 9:, (1, 2, 3), (..., 0), (None, 1, None, ..., None), [2, 0, -1], [],
    (0, slice(None), [1, 2]), ([0, 1], [[1], [2]]), ([0, 1], slice(1, 3), [4, -1]), (slice(None), [0, 1], 2),
    (slice(None), [0, 1], ..., [2, 3]), ([0, 1], 1, [2, 3]), np.int64(2), (), [True, False, True], X[:, :, 0] > 0,
    (None, ..., X[0] > 0),
]  # fmt: skip


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing(key, varying):
    np.testing.assert_array_equal(run(lambda x: x[key], X, varying=varying), X[key], strict=True)


@pytest.mark.parametrize(
    "key", [3, -4, (0, 0, 0, 0), (..., ...), 1.5, [0, 7], ([0, 1], [0, 4]), [True], True, np.s_[::0]]
)
def test_a_bad_index_is_refused(key):
    with pytest.raises(Error):
        run(lambda x: x[key], X)


CALLS = [
    (arithmetic, "greater", (0.5,), {}),
    (arithmetic, "greater_equal", (X[0],), {}),
    (arithmetic, "logical_and", (X > 0,), {}),
    (arithmetic, "logical_or", (0,), {}),
    (arithmetic, "logical_xor", (X > 0,), {}),
    (arithmetic, "logical_not", (), {}),
    (arithmetic, "isinf", (), {}),
    (arithmetic, "isfinite", (), {}),
    (arithmetic, "clip", (-0.5, None), {}),
    (arithmetic, "clip", (1, 0), {}),
    (arithmetic, "round", (1,), {}),
    (arithmetic, "trunc", (), {}),
    (arithmetic, "any", (1,), {}),
    (arithmetic, "all", (), {"keepdims": True}),
    (arithmetic, "var", ((0, 2),), {}),
    (arithmetic, "std", (-1,), {"ddof": 1, "keepdims": True}),
    (arranging, "tile", ((2, 1, 1, 3),), {}),
    (arranging, "tile", (2,), {}),
    (arranging, "repeat", (2, 1), {}),
    (arranging, "repeat", ([1, 0, 2], 0), {}),
    (arranging, "repeat", (2,), {}),
    (views, "flip", ((0, 2),), {}),
    (arranging, "roll", ((1, -7), (0, 2)), {}),
    (arranging, "roll", (5,), {}),
    (counting, "tril", (1,), {}),
    (counting, "triu", (-1,), {}),
    (counting, "ones_like", (), {}),
]


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(("module", "name", "arguments", "options"), CALLS, ids=[call[1] for call in CALLS])
def test_function_of_numpy(module, name, arguments, options, varying):
    actual = run(lambda x: getattr(module, name)(x, *arguments, **options), X, varying=varying)
    np.testing.assert_allclose(actual, getattr(np, name)(X, *arguments, **options), rtol=1e-5, strict=True)


BYTES = (X * 100).astype("int64").astype("uint8")
SPELLINGS = [
    lambda lib, x, n: x.reshape(np.array([6, -1])),
    lambda lib, x, n: lib.moveaxis(x, [0, 1], [2, 0]),
    lambda lib, x, n: lib.split(x, np.int64(2), 2)[1],
    lambda lib, x, n: lib.repeat(lib.tile(x, np.array([1, 2])), [2], np.int8(0)),
    lambda lib, x, n: lib.concatenate((+x, x[0]), axis=None) * len(x),
    lambda lib, x, n: lib.broadcast_to(x[0, 0, 0], 3),
    lambda lib, x, n: lib.dot(x[0], x.mT),
    lambda lib, x, n: lib.outer(x[0], x[1, 1]).ravel(),
    lambda lib, x, n: lib.ones_like(x, dtype=int),
    lambda lib, x, n: n.sum(0) + n.cumsum(0) + n.prod(1, keepdims=True),
    lambda lib, x, n: (X @ lib.tanh(x).mT / np.float32(2) > 0) ^ (X[..., :4] >= x[..., :4]),
    lambda lib, x, n: n.sum(1, "uint8"),
    lambda lib, x, n: lib.floor(n.astype("int64") + 2**40).astype("int64"),
]


@pytest.mark.parametrize("lib", [gx, np])
@pytest.mark.parametrize("function", SPELLINGS)
def test_what_numpy_accepts(function, lib):
    actual = run(lambda x, n: function(lib, x, n), X, BYTES)
    np.testing.assert_allclose(actual, function(np, X, BYTES), 1e-5 * (actual.dtype.kind == "f"), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n + 300,
        lambda n: -(n > 0),
        lambda n: n.sum(1.5),
        lambda n: n.reshape(2.0, -1),
        lambda n: n[n > 0],
        np.cbrt,
    ],
)
def test_what_is_refused(function):
    with pytest.raises(Error):
        run(function, BYTES)


@pytest.mark.parametrize("cuts", [3, [1, 4], [2, 9]])
def test_split_then_concatenate(cuts):
    for place, expected in enumerate(np.split(X, cuts, -1)):
        np.testing.assert_array_equal(run(lambda x, place=place: arranging.split(x, cuts, -1)[place], X), expected)


def test_unstack_then_stack():
    actual = run(lambda x: arranging.stack(arranging.unstack(x, 1), -1), X)
    np.testing.assert_array_equal(actual, np.moveaxis(X, 1, -1))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (7, -3, -3), (2, 1, 1), (0.5, 2, 0.25)])
def test_arange(bounds):
    np.testing.assert_allclose(run(lambda x: counting.arange(x.graph, *bounds), X), np.arange(*bounds))


EQUATIONS = {
    "ij,jk": [(2, 3), (3, 4)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk->...ki": [(2, 1, 3, 4), (5, 4, 2)],
    "ii": [(3, 3)],
    "iiji->ji": [(3, 3, 2, 3)],
    "i,j": [(2,), (3,)],
    "ab,bc,cd,e->da": [(2, 3), (3, 4), (4, 5), (2,)],
    "ij,ij->": [(2, 3), (1, 3)],
    "ba": [(2, 3)],
}


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation, varying):
    arrays = [RANDOM.standard_normal(shape) for shape in EQUATIONS[equation]]
    actual = run(lambda *values: einsum.einsum(equation, *values), *arrays, varying=varying)
    np.testing.assert_allclose(actual, np.einsum(equation, *arrays), strict=True)
