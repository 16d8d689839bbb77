"""Seeded inputs for the zoo's models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

CACHE_NAMES = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]  # SmolLM's


def noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def images(batch: int, height: int = 224, width: int = 224) -> Feeds:
    return {"pixel_values": noise(batch, 3, height, width)}


def tokens(batch: int, length: int, types: bool = False) -> Feeds:
    """The first row is full; the others are padded as sentences of mixed length are."""
    rng = np.random.default_rng(0)
    lengths = np.r_[length, rng.integers(max(1, length // 8), length + 1, batch - 1)]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    feeds = {"input_ids": rng.integers(1000, 20000, (batch, length)) * mask, "attention_mask": mask}
    return feeds | ({"token_type_ids": np.zeros_like(mask)} if types else {})


def decoder_step(new: int, cache: list[Array]) -> Feeds:
    """SmolLM's inputs for `new` tokens after those in `cache`."""
    batch, _, past, _ = cache[0].shape
    return {
        "input_ids": tokens(batch, past + new)["input_ids"][:, past:],
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        **{f"past_key_values.{name}": value for name, value in zip(CACHE_NAMES, cache, strict=True)},
    }


def noise_cache(batch: int, past: int) -> list[Array]:
    return [noise(batch, 3, past, 64) for _ in CACHE_NAMES]
