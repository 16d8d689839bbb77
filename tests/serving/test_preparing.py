"""Plans can be made before the first request, and are before a fork."""

import os

import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import Cpu
from graphexec.errors import ArgumentError, DTypeError, ShapeError
from tests.arrays import noise
from tests.onnx.models import parse
from tests.serving.models import assert_same, encoder, tokens


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(Cpu, "lower", None)


def test_a_prepared_model_compiles_nothing_more(monkeypatch):
    model, expected = gx.load(encoder()), gx.load(encoder()).run(tokens())
    model.prepare({"ids": (3, 40), "gain": [3, 40]})
    forbid_compiling(monkeypatch)
    assert_same(model.run(tokens()), expected)


def test_fixed_shapes_may_be_left_out_and_examples_steer_control_flow(monkeypatch):
    text = """(bool c, float[2, 3] x) => (float[2, 3] y) {
        y = If<then_branch=a () => (float[2, 3] p) { p = Abs(x) },
               else_branch=b () => (float[2, 3] q) { q = Neg(x) }>(c) }"""
    model, x = gx.load(parse(text)), noise(2, 3)
    model.prepare({"c": np.array(False)})
    forbid_compiling(monkeypatch)
    np.testing.assert_array_equal(model.run({"c": False, "x": x})["y"], -x)


@pytest.mark.parametrize(
    ("shapes", "error", "words"),
    [
        ({"ids": (1, 2)}, ArgumentError, '"gain" is missing'),
        ({"ids": (1, 2), "gain": (1, 2), "other": (1,)}, ArgumentError, 'no input "other"'),
        ({"ids": (1, -2), "gain": (1, 2)}, ShapeError, '"ids"'),
        ({"ids": (2,), "gain": (1, 2)}, ShapeError, '"ids"'),
        ([(1, 2), (1, 2)], DTypeError, "a dict of shapes"),
    ],
)
def test_bad_shapes_are_named(shapes, error, words):
    with pytest.raises(error, match=words):
        gx.load(encoder()).prepare(shapes)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix
def test_forked_workers_find_the_weights_packed(load, monkeypatch):
    model = load(encoder(1100))
    if (child := os.fork()) == 0:
        try:
            forbid_compiling(monkeypatch)
            os._exit(int(not np.isfinite(model.run(tokens())["y"]).all()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
