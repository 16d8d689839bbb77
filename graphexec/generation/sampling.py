"""Choosing the next token from logits."""

import math

import numpy as np

from graphexec.errors import ArgumentError, ModelError
from graphexec.ir.dtypes import Array


class Sampler:
    """At temperature 0 the likeliest token. Otherwise a draw from the `top_k` likeliest, cut to a mass of `top_p`."""

    def __init__(
        self, temperature: float = 0, top_k: int | None = None, top_p: float = 1, seed: int | None = None
    ) -> None:
        if not 0 <= temperature < math.inf:
            raise ArgumentError(f"temperature is {temperature!r}; expected 0 or more")
        if top_k is not None and top_k < 1:
            raise ArgumentError(f"top_k is {top_k!r}; expected 1 or more")
        if not 0 < top_p <= 1:
            raise ArgumentError(f"top_p is {top_p!r}; expected more than 0, and at most 1")
        if seed is not None and seed < 0:
            raise ArgumentError(f"seed is {seed!r}; expected 0 or more")
        self.temperature = temperature
        self.top_k = top_k
        self.top_p = top_p
        self._generator = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError(f"the model gave a logit of {logits[best]}")
        if not self.temperature:
            return best
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens] - logits[best]).astype(float) / self.temperature)
        if self.top_p < 1:
            kept = _nucleus(weights / weights.sum(), self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(self._generator.random() * totals[-1], side="right")])


def _nucleus(probabilities: Array, mass: float) -> Array:
    """The fewest of the likeliest that have `mass` between them."""
    likely = np.flatnonzero(probabilities >= min((1 - mass) / len(probabilities), probabilities.max()))  # fewer to sort
    order = likely[np.argsort(-probabilities[likely], kind="stable")]
    return order[: probabilities[order].cumsum().searchsorted(mass) + 1]
