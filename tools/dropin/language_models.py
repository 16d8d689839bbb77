"""Runs each family of onnxruntime-genai's builder here and on ONNX Runtime: a prompt, then single tokens.

pip install onnxruntime-genai onnx-ir transformers
python -m tools.dropin.language_models [FAMILY...]
"""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import graphexec.onnxruntime
from graphexec.onnxruntime.fallback.transformers.io_binding_helper import TypeHelper
from graphexec.support.distance import distance
from tools.dropin.families import FAMILIES, export

STEPS = (11, 1, 1, 1, 1, 1)  # tokens; they overflow the sliding windows, and pass the switch to long RoPE
TOLERANCE = 2e-5
ROUNDED_TOLERANCE = 3e-2  # ONNX Runtime rounds activations to int8 where we do not, for QDQ and for 8-bit experts


def _dtype(info: Any) -> Any:
    return TypeHelper.ort_type_to_numpy_type(info.type)


def _first_feeds(session: Any, decoder: dict[str, Any]) -> dict[str, Any]:
    """Empty caches, and noise for all else."""
    sizes = {"batch_size": 1, "kv_cache_dim": decoder["head_size"]}
    sizes["past_sliding_length"] = decoder.get("sliding_window", {}).get("window_size", 0)
    random = np.random.default_rng(0)
    feeds = {}
    for info in session.get_inputs():
        shape = [sizes.get(n, 0) if isinstance(n, str) else n for n in info.shape]
        feeds[info.name] = (random.standard_normal(shape) / 4).astype(_dtype(info))
    return feeds


def _token_feeds(session: Any, start: int, count: int) -> dict[str, Any]:
    random = np.random.default_rng(start)
    feeds: dict[str, Any] = {}
    for info in session.get_inputs():
        if info.name == "input_ids":
            feeds[info.name] = random.integers(3, 256, (1, count), _dtype(info))
        elif info.name == "inputs_embeds":
            feeds[info.name] = random.standard_normal((1, count, info.shape[2])).astype(_dtype(info))
        elif info.name == "attention_mask":
            feeds[info.name] = np.ones((1, start + count), np.int64)
        elif info.name == "position_ids":
            positions = np.arange(start, start + count)[None]
            multimodal = np.stack([positions, positions // 2, positions % 5])
            feeds[info.name] = positions if len(info.shape) == 2 else multimodal
    return feeds


def first_outputs(runtime: Any, path: Path) -> list[Any]:
    """Of each step, with the runtime's own state fed back."""
    session = runtime.InferenceSession(path)
    feeds = _first_feeds(session, json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"])
    names = [info.name for info in session.get_outputs()]
    results = []
    for step, count in enumerate(STEPS):
        feeds |= _token_feeds(session, sum(STEPS[:step]), count)
        outputs = session.run(None, feeds)
        results.append(outputs[0])
        for name, output in zip(names, outputs, strict=True):
            pasts = {name.replace("present", past) for past in ("past", "past_key_values")}
            feeds |= dict.fromkeys(pasts & feeds.keys(), output)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--variant", action="append", help="such as fp16 or int4,use_qdq=true; default: fp32 and int4")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/graphexec-dropin/families")
    arguments = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    logging.disable(logging.WARNING)
    failures = 0
    for family in arguments.families:
        for variant in arguments.variant or ("fp32", "int4"):
            tolerance = TOLERANCE if variant == "fp32" else ROUNDED_TOLERANCE
            for path in export(family, variant, arguments.folder):
                gap = distance(first_outputs(graphexec.onnxruntime, path), first_outputs(onnxruntime, path))
                failures += not gap <= tolerance
                print(f"{family:16} {variant} {path.name:13} {gap:.1e} {'' if gap <= tolerance else 'DIFFERS'}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
