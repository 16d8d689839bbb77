"""Random numbers. The operating system seeds them, so each bound is one that chance passes all but once in 1e12."""

import math

import numpy as np
import pytest

from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.random import Draw
from tests.kernels.harness import normal, run

CUMULATIVE = {"uniform": lambda x: x, "normal": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)}


def draw(distribution, count):
    return run(lambda x: x.graph.apply(Draw(distribution, (count,), FLOAT32, None, ""))[0], normal(0, 1))


@pytest.mark.parametrize("count", [0, 1, 15, 17, 33])
def test_every_element_is_drawn(count):
    x = draw("uniform", count)
    assert x.shape == (count,) and ((x >= 0) & (x < 1)).all()


@pytest.mark.parametrize("distribution", CUMULATIVE)
def test_distribution_and_independence(distribution):
    count = 100_001
    x, again, bound = draw(distribution, count), draw(distribution, count), 9 / math.sqrt(count)
    assert np.abs(CUMULATIVE[distribution](np.sort(x)) - np.linspace(0, 1, count)).max() < bound / 2
    for series in (x, x * x):
        scores = (series - series.mean()) / series.std()
        at_each_lag = np.fft.irfft(np.abs(np.fft.rfft(scores)) ** 2, count) / count
        assert np.abs(at_each_lag[1:]).max() < bound
    assert abs(np.corrcoef(x, again)[0, 1]) < bound
