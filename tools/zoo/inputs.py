"""Seeded inputs for the zoo's models."""

import itertools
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


def transcription_step(past: int) -> Feeds:
    """The inputs of Whisper's decoder for one token after `past`."""
    lengths = {"decoder": past, "encoder": 1500}
    parts = itertools.product(range(4), lengths, ("key", "value"))
    cache = {f"past_key_values.{layer}.{side}.{part}": noise(1, 6, lengths[side], 64) for layer, side, part in parts}
    return {"input_ids": np.array([[1000]]), **cache}


def translation(batch: int, length: int, translated: int) -> Feeds:
    return tokens(batch, length) | {"decoder_input_ids": tokens(batch, translated)["input_ids"]}


def phonemes(length: int) -> Array:
    return np.random.default_rng(0).integers(14, 60, (1, length))


def piper_sentence(length: int) -> Feeds:
    """Its two kinds of noise are scaled by 0."""
    return {"input": phonemes(length), "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_sentence(length: int) -> Feeds:
    return {"input_ids": phonemes(length), "style": noise(1, 256) / 10, "speed": np.ones(1, np.float32)}


def voice_chunk() -> Feeds:
    """32 ms at 16 kHz, after the 64 samples of context that Silero's detector takes."""
    return {"input": noise(1, 576) / 10, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
