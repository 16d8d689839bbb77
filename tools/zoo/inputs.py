"""Seeded inputs for the zoo's models."""

import itertools
from collections.abc import Callable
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


def ids(count: int, *shape: int) -> Array:
    return np.random.default_rng(0).integers(0, count, shape)


def _graph(nodes: int, edges: int) -> Feeds:
    return {"features": noise(nodes, 128), "edges": ids(nodes, 2, edges)}


DEPLOYED: dict[str, Callable[[], Feeds]] = {
    "yolo": lambda: images(1, 384, 640),
    "yolos": lambda: images(1, 320, 416),
    "deeplab": lambda: images(2, 257, 257),
    "upernet": lambda: images(2, 192, 192),
    "sam_encoder": lambda: images(1, 512, 512),
    "depth_anything": lambda: images(1, 196, 266),
    "diffusion_unet": lambda: {"latents": noise(2, 4, 32, 32), "step": ids(1000, 2), "text": noise(2, 77, 256)},
    "vae_decoder": lambda: {"latents": noise(1, 4, 32, 32)},
    "conformer": lambda: {"sound": noise(1, 64000)},
    "hifigan": lambda: {"spectrogram": noise(1, 90, 80)},
    "encodec_encoder": lambda: {"sound": noise(1, 1, 48000)},
    "timesformer": lambda: {"video": noise(1, 8, 3, 160, 160)},
    "factored_video": lambda: {"video": noise(1, 3, 8, 112, 112)},
    "dlrm": lambda: {"numbers": noise(200, 13), "ids": ids(5000, 200, 26)},
    "deepfm": lambda: {"ids": ids(100_000, 100, 39)},
    "graph_convolutions": lambda: _graph(5000, 40000),
    "upscaler": lambda: images(1, 72, 96),
    "text_reader": lambda: images(3, 32, 200),
}
DEPLOYED_LATER: dict[str, Callable[[], Feeds]] = {
    "mobilevit": lambda: images(1, 256, 256),
    "glpn": lambda: images(1, 224, 288),
    "diffusion_transformer": lambda: {"latents": noise(2, 4, 32, 32), "step": ids(1000, 2), "label": ids(1000, 2)},
    "speaker_embedder": lambda: {"sound": noise(1, 48000)},
    "videomae": lambda: {"video": noise(1, 16, 3, 160, 160)},
    "interest_network": lambda: {"ids": ids(50_000, 128, 51)},
    "graph_attention": lambda: _graph(3000, 20000),
    "style_transfer": lambda: images(1, 224, 224),
    "pointnet": lambda: {"points": noise(4, 3, 1024)},
    "deberta": lambda: tokens(2, 90),
}


def voice_chunk() -> Feeds:
    """32 ms at 16 kHz, after the 64 samples of context that Silero's detector takes."""
    return {"input": noise(1, 576) / 10, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
