"""Each eltwise algorithm, forward and backward, stays within the error that the docs state."""

import math

import numpy as np
import pytest

import graphexec as gx
from graphexec.primitives import Desc, eltwise, eltwise_backward
from graphexec.primitives.algorithms import ELTWISE
from tests.primitives.test_memory import X, filled

A, B = 0.25, 0.75
BOUND = 4e-6  # of the exact result, or of 1 if that is larger


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


EXACT = {
    "relu": lambda x: np.where(x > 0, x, A * x),
    "elu": lambda x: np.where(x > 0, x, A * np.expm1(x)),
    "tanh": np.tanh,
    "logistic": logistic,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "clip_v2": lambda x: np.clip(x, A, B),
    "clip": lambda x: np.clip(x, A, B),
    "abs": np.abs,
    "square": np.square,
    "linear": lambda x: A * x + B,
    "log": np.log,
    "pow": lambda x: A * x**B,
    "soft_relu": lambda x: np.logaddexp(0, A * x) / A,
    "swish": lambda x: x * logistic(A * x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "gelu_erf": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "hardsigmoid": lambda x: np.clip(A * x + B, 0, 1),
    "hardswish": lambda x: x * np.clip(A * x + B, 0, 1),
    "round": np.rint,
}
FROM_DST = ["relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2"]
MAGNITUDES = np.concatenate([np.geomspace(1e-6, 87, 2000), np.linspace(0.0013, 8.0013, 1000)]).astype("float32")


def points(algorithm):
    positive = algorithm in ("sqrt", "log", "pow")
    return (MAGNITUDES if positive else np.concatenate([MAGNITUDES, -MAGNITUDES])).reshape(2, 5, 2, 5, 3, -1)


def assert_within_bound(actual, exact):
    assert actual.dtype == np.float32
    assert np.max(abs(actual - exact) / np.maximum(abs(exact), 1)) <= BOUND


def test_the_table_is_complete():
    assert list(ELTWISE) == list(EXACT)
    assert [name for name, entry in ELTWISE.items() if entry.from_dst] == FROM_DST


@pytest.mark.parametrize("algorithm", EXACT)
def test_forward_in_place(algorithm):
    x = points(algorithm).copy()
    exact = EXACT[algorithm](x.astype(float))
    primitive = eltwise(algorithm, x.shape, alpha=A, beta=B)
    assert_within_bound(primitive(x, x), exact)
    assert np.isnan(primitive(x * np.nan)).all()


@pytest.mark.parametrize(
    ("algorithm", "use_dst"),
    [*((name, False) for name in EXACT if name != "round"), *((name, True) for name in FROM_DST)],
)
def test_backward_in_place(algorithm, use_dst):
    x, function = points(algorithm).astype(float), EXACT[algorithm]
    step = np.minimum(abs(x) * 1e-4, 1e-6)
    slopes = (function(x + step) - function(x - step)) / (2 * step)
    if algorithm in ("logistic", "exp", "linear", "soft_relu", "hardsigmoid"):  # smooth and far from 0 at 0
        slopes = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
    diff = np.full(x.shape, -1, "float32")
    backward = eltwise_backward(algorithm, x.shape, alpha=A, beta=B, use_dst=use_dst)
    data = {"dst": function(x).astype("float32")} if use_dst else {"src": x.astype("float32")}
    assert_within_bound(backward(**data, diff_dst=diff, diff_src=diff), -slopes)


def test_the_two_clips_differ_at_the_upper_bound():
    x = np.array([0, 0.5, 1], "float32")
    assert [eltwise_backward(name, (3,))(x, x * 0 + 1).tolist() for name in ("clip", "clip_v2")] == [
        [0, 1, 1],
        [0, 1, 0],
    ]


def test_padding_stays_zero():
    src = filled(X / 100, "nChw16c")
    np.testing.assert_allclose(
        eltwise("log", src.desc)(src).storage, filled(np.log(X / 100), "nChw16c").storage, 1e-5, 1e-6
    )
    for backward in (eltwise("log", src.desc).backward(), eltwise_backward("log", src.desc)):
        np.testing.assert_allclose(backward(src, src).storage, src.storage != 0, 1e-6)


def test_integers_stay_exact():
    x = np.array([2**30 + 1, -3], "int32")
    assert eltwise("relu", Desc.of(x))(x).tolist() == [2**30 + 1, 0]
    assert eltwise("linear", Desc.of(x), alpha=-1, beta=4)(x).tolist() == [3 - 2**30, 7]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: eltwise("rleu", (3,)),
        lambda: eltwise("relu", X),
        lambda: eltwise("relu", Desc((3,), complex)),
        lambda: eltwise("relu", (10**18,)),
        lambda: eltwise("relu", (3,), scales=2),
        lambda: eltwise("clip", (3,), alpha=2, beta=1),
        lambda: eltwise("relu", (3,), Desc((4,))),
        lambda: eltwise_backward("round", (3,)),
        lambda: eltwise_backward("mish", (3,), use_dst=True),
        lambda: eltwise_backward("elu", (3,), alpha=-1, use_dst=True),
        lambda: eltwise_backward("relu", Desc((3,), "int8")),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(gx.Error):
        mistake()
