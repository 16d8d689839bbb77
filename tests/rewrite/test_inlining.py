"""Chains that are made inside their readers."""

import pytest

import graphexec as gx
from tests.rewrite.checking import optimised, steps


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: gx.sum(gx.tanh(x) * x, 1, keepdims=True) + 1, ["tanh+multiply+Reduce+add"]),
        (lambda x: (x - 1) / gx.sum(abs(x - 1), 1, keepdims=True), ["subtract+abs+Reduce", "subtract+divide"]),
        (lambda x: gx.exp(x) / gx.max(gx.exp(x), 1, keepdims=True), ["exp", "Reduce", "divide"]),
    ],
)
def test_only_light_chains_are_computed_twice(function, expected):
    assert steps(optimised(function, ("batch", 6, 6))) == expected
