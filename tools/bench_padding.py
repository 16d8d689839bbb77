"""Embeds real sentences in the order of their arrival, with and without skip_padding: python -m tools.bench_padding"""

import time
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import graphexec as gx
from tools.zoo import files
from tools.zoo.inputs import Feeds

BATCH = 32
BATCHES = 8
TARGET = 3


def batches() -> list[Feeds]:
    """Of Python's own manual, cut at 256 tokens as sentence-transformers does."""
    sentences = [sentence for text in topics.values() for sentence in " ".join(text.split()).split(". ")]
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    starts = np.linspace(0, len(sentences) - BATCH, BATCHES, dtype=int)
    encoded = [tokenizer.encode_batch(sentences[start : start + BATCH]) for start in starts]
    return [
        {name: np.int64([getattr(row, field) for row in rows]) for name, field in fields.items()} for rows in encoded
    ]


def main() -> int:
    work = batches()
    models = [gx.load(files.path("minilm"), skip_padding=skips) for skips in (False, True)]
    seconds, error = np.zeros(2), 0.0
    for feeds in work:
        results = []
        for index, model in enumerate(models):
            model.prepare(feeds)
            start = time.perf_counter()
            results.append(next(iter(model.run(feeds).values())))
            seconds[index] += time.perf_counter() - start
        error = max(error, abs(results[0] * feeds["attention_mask"][..., None] - results[1]).max())
    padding = 1 - np.concatenate([feeds["attention_mask"].ravel() for feeds in work]).mean()
    without, skipping = BATCH * BATCHES / seconds
    print(f"{padding:.0%} padding: {without:.0f} sentences/s without, {skipping:.0f} with ({skipping / without:.2f}x)")
    print(f"the largest difference is {error:.1e}")
    return int(skipping < TARGET * without or error > 1e-4)


if __name__ == "__main__":
    raise SystemExit(main())
