"""Kinds of weights and of inputs. Each turns noise of shape (..., channels) into something with structure."""

import ml_dtypes
import numpy as np


def _chosen(rng, x, share):
    return rng.random(x.shape) < share


def _scales(rng, *shape):
    """From nearly even to many orders of magnitude apart."""
    return np.exp(rng.choice([0.5, 1, 2, 5]) * rng.standard_normal(shape))


def _off_diagonal(w):
    depth, columns = w.shape
    return np.abs(np.arange(depth)[:, None] - np.linspace(0, depth, columns))


def _patches(rng, x):
    """True on random boxes of positions, for all channels."""
    mask = np.zeros((*x.shape[:-1], 1), bool)
    for _ in range(3):
        starts = [rng.integers(n) for n in x.shape[:-1]]
        mask[tuple(slice(s, s + rng.integers(1, n // 2 + 2)) for s, n in zip(starts, x.shape, strict=False))] = True
    return mask


def _halves(rng, n):
    return np.arange(n) < rng.integers(n // 8, n - n // 8)


def _corner(rng, w):
    return np.outer(*(_halves(rng, n) for n in w.shape))


def _peaked(rng, w):
    return w * np.exp(-np.minimum(_off_diagonal(w), 20))


# These take (depth, columns).
STRUCTURED_WEIGHTS = {
    "sparse": lambda rng, w: w * _chosen(rng, w, rng.choice([0.03, 0.5])),
    "banded": lambda rng, w: np.maximum(1 - _off_diagonal(w) / rng.uniform(2, 12), 0),
    "peaked": _peaked,
    "whole": lambda rng, w: np.rint(w * rng.choice([2, 300])),
}
WEIGHTS = STRUCTURED_WEIGHTS | {
    "dense": lambda rng, w: w,
    "heavy-tailed": lambda rng, w: rng.standard_t(rng.choice([1, 2, 3]), w.shape),
    "pruned": lambda rng, w: w * (np.abs(w) > rng.choice([0.02, 0.1, 0.3])),
    "positive": lambda rng, w: np.abs(w) + rng.choice([0, 10]),
    "uneven rows": lambda rng, w: w * _scales(rng, len(w), 1),
    "uneven columns": lambda rng, w: w * _scales(rng, w.shape[1]),
    "uneven blocks": lambda rng, w: np.where(_corner(rng, w), w * rng.choice([0, 1e-3]), w),
    "one peaked column": lambda rng, w: np.where(np.arange(w.shape[1]) == 5, _peaked(rng, w), w),
    "dead rows": lambda rng, w: w * np.where(_halves(rng, len(w))[:, None] | (np.arange(w.shape[1]) == 40), 1, 0),
    "spiked": lambda rng, w: np.where(_chosen(rng, w, 1 / len(w)), w * rng.choice([10, 100, 1000]), w),
    "bfloat16": lambda rng, w: w.astype(ml_dtypes.bfloat16),
    "float16": lambda rng, w: w.astype(np.float16),
}
INPUTS = {
    "noise": lambda rng, x: x,
    "rectified": lambda rng, x: np.maximum(x - rng.choice([0, 1, 2]), 0),
    "offset": lambda rng, x: x + rng.choice([3, 1000]),
    "one-hot": lambda rng, x: x == x.max(-1, keepdims=True),
    "sparse": lambda rng, x: x * _chosen(rng, x, rng.choice([0.01, 0.05, 0.2])),
    "some channels": lambda rng, x: x * _halves(rng, x.shape[-1]),
    "uneven channels": lambda rng, x: x * _scales(rng, x.shape[-1]),
    "uneven positions": lambda rng, x: x * _scales(rng, *x.shape[:-1], 1),
    "holes": lambda rng, x: x * ~_patches(rng, x),
    "fills": lambda rng, x: np.where(_patches(rng, x), rng.choice([-99, -9999, 1e20]), x),
    "spikes": lambda rng, x: np.where(_chosen(rng, x, 0.002), rng.choice([30, 1e3, 1e9]), x),
    "flat": lambda rng, x: np.where(_patches(rng, x), rng.standard_normal(x.shape[-1]), x),
    "whole": lambda rng, x: np.rint(x * rng.choice([1, 20])),
}


def draw(kind, rng, *shape):
    return kind(rng, rng.standard_normal(shape)).astype(np.float32)
