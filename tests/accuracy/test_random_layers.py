"""The promises on convolutions of random geometry, as users write them, against PyTorch in float64."""

import os

import numpy as np
import pytest

import graphexec as gx
from graphexec.cpu import tuning
from tests.accuracy.kinds import INPUTS, WEIGHTS, draw

torch = pytest.importorskip("torch")

FIRST_SEED = 1000 * int(os.environ.get("GRAPHEXEC_TEST_SEED", 0))
LONGEST = {1: 400, 2: 40, 3: 12}  # by rank


def random_layer(rng):
    """The function's name, its options, and the shapes of an NHWC input and of the weights."""
    rank, transposed = int(rng.choice([1, 2, 2, 2, 3])), rng.random() < 0.2
    channels, filters = map(int, rng.choice([1, 3, 8, 24, 64, 100], 2))
    groups = int(rng.choice([1, 1, 1, 2, 20]))
    if groups > 2:
        channels = filters = int(rng.choice([1, 4]))
    taps, dilation = int(rng.choice([1, 2, 3, 3, 3, 5])), int(rng.choice([1, 1, 1, 2, 7] if rank < 3 else [1]))
    options = {"stride": int(rng.choice([1, 1, 2])), "dilation": dilation, "groups": groups}
    options["padding"] = int(rng.choice([0, dilation * (taps // 2)]))
    space = rng.integers(2, LONGEST[rank], rank) + dilation * taps
    sides = (groups * channels, filters) if transposed else (groups * filters, channels)
    name = f"conv{'_transpose' * transposed}{rank}d"
    return name, options, (int(rng.integers(1, 3)), *space, groups * channels), (*sides, *[taps] * rank)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 80))
def test_a_random_convolution(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(tuning, "CPU", rng.choice([tuning.ZEN_5, tuning.ZEN_3]))
    name, options, x_shape, w_shape = random_layer(rng)
    w = draw(rng.choice([*WEIGHTS.values(), *[WEIGHTS["dense"]] * 8]), rng, int(np.prod(w_shape[1:])), w_shape[0])
    w = np.moveaxis(w.reshape(*w_shape[2:], w_shape[1], w_shape[0]), (-1, -2), (0, 1)).copy()
    layer = gx.jit(lambda x: getattr(gx, name)(x, w, **options))

    def exact(x, w):
        return getattr(torch.nn.functional, name)(torch.tensor(x).double(), torch.tensor(w).double(), **options).numpy()

    for kind in rng.choice(list(INPUTS), 3):
        x = np.moveaxis(draw(INPUTS[kind], rng, *x_shape), -1, 1).copy()
        assert (np.abs(layer(x) - exact(x, w)) <= 5e-5 * exact(np.abs(x), np.abs(w))).all(), kind

    x[...] = rng.standard_normal((x.shape[1], *[1] * (x.ndim - 2)))
    y, ones = layer(x), np.ones_like(x)
    marks = exact(ones, rng.integers(1, 1 << 20, w.shape))[0, 0].ravel()  # equal where the same taps meet the image
    for mark in np.unique(marks)[-1:]:
        region = y.reshape(*y.shape[:2], -1)[..., marks == mark]
        assert (region == region[:1, :, :1]).all()
