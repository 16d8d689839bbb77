"""Seeded arrays for any test."""

import numpy as np


def noise(*shape, seed=0):
    """Standard normal float32. Each shape has numbers of its own."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def indices(length, *shape):
    """Positions in an axis of `length`, counted from either end."""
    return np.random.default_rng(0).integers(-np.array(length), length, shape)
