"""Compares precision="fast" with float32 on real text and pretrained models: python -m tools.check_precision"""

from pydoc_data.topics import topics

import numpy as np
from transformers import AutoTokenizer

import graphexec as gx
from tools.zoo import files, inputs

PASSAGES = [" ".join(text.split()) for text in topics.values() if len(text) > 2000]  # Python's own manual


def least_cosine() -> float:
    """Between MiniLM's mean-pooled embeddings of the same sentence."""
    sentences = [sentence for passage in PASSAGES for sentence in passage.split(". ")[:8]]
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    feeds = dict(tokenizer(sentences, padding=True, truncation=True, max_length=96, return_tensors="np"))
    embeddings = []
    for precision in ("float32", "fast"):
        states = next(iter(gx.load(files.path("minilm"), precision=precision).run(feeds).values()))
        pooled = (states.astype(float) * feeds["attention_mask"][..., None]).sum(axis=1)
        embeddings.append(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))
    cosine = float((embeddings[0] * embeddings[1]).sum(axis=1).min())
    print(f"MiniLM: the least cosine over {len(sentences)} sentences is {cosine:.7f}")
    return cosine


def token_agreement() -> float:
    """How often SmolLM's likeliest next token is the same."""
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    exact, fast = (gx.load(files.path("smollm"), precision=precision) for precision in ("float32", "fast"))
    same = []
    for passage in PASSAGES[:20]:
        ids = tokenizer(passage, truncation=True, max_length=256, return_tensors="np")["input_ids"]
        feeds = inputs.decoder_step(ids.shape[1], inputs.noise_cache(1, 0)) | {"input_ids": ids}
        same += list(exact.run(feeds)["logits"][0].argmax(-1) == fast.run(feeds)["logits"][0].argmax(-1))
    print(f"SmolLM: the next token agrees at {np.mean(same):.2%} of {len(same)} positions")
    return float(np.mean(same))


if __name__ == "__main__":
    cosine, agreement = least_cosine(), token_agreement()
    raise SystemExit(cosine < 0.99999 or agreement < 0.99)
