"""Operators that turn text into features."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphexec._kernels.ml.objects import murmur_hashes, padded, runs_of
from graphexec.errors import ModelError
from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, INT32, INT64, Array
from graphexec.ir.graph import Value
from graphexec.onnx.operators.ml.attributes import Attributes, take_typed, take_vector
from graphexec.onnx.operators.ml.scores import as_rows
from graphexec.onnx.operators.regex import compile_re2
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops.lookup import Find, look_up
from graphexec.ops.movement import concatenate, take
from graphexec.ops.scatter import scatter
from graphexec.ops.views import broadcast_to, narrow, reshape

_CHARACTER = r"(?:\[\^?(?:[^][\\&|~]|\\[wd]|\\\W)+\]|\\[wdWD]|\\\W|[^][\\(){}|*+?^$])"
_RUN = re.compile(rf"{_CHARACTER}\+")
# Single characters, of which the last may repeat, or whole words. There `re` agrees with RE2, in linear time.
_PLAIN_PATTERN = re.compile(rf"{_CHARACTER}+\+?|\\b(?:\\w)+\+\\b")


def _compiled(pattern: str) -> Any:
    if _PLAIN_PATTERN.fullmatch(pattern):
        return re.compile(pattern, re.ASCII)
    return compile_re2(pattern, longest_match=True)


def _matching(pattern: str, shortest: int) -> Callable[[str], list[str]]:
    expression = _compiled(pattern)
    if _RUN.fullmatch(pattern) and pattern.isascii() and shortest == 1:  # skl2onnx's default
        return functools.partial(runs_of, bytes(bool(expression.match(chr(code))) for code in range(129)))
    if isinstance(expression, re.Pattern) and shortest == 1:
        return expression.findall
    return lambda text: [match[0] for match in expression.finditer(text) if len(match[0]) >= shortest]


def _between(expression: Any, text: str) -> list[str]:
    edges = [0, *(edge for match in expression.finditer(text) for edge in match.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _splitting(separators: Sequence[str], shortest: int) -> Callable[[str], list[str]]:
    splitters = [
        expression.split if isinstance(expression, re.Pattern) else functools.partial(_between, expression)
        for expression in map(_compiled, separators)
    ]

    def tokens_of(text: str) -> list[str]:
        tokens = [text]
        for split in splitters:
            tokens = [part for token in tokens for part in split(token) if len(part) >= shortest]
        return tokens

    return tokens_of


@functools.lru_cache(64)
def _tokeniser(pattern: str, separators: tuple[str, ...], shortest: int) -> Callable[[str], list[str]]:
    if shortest < 1 or not (pattern or separators):
        raise ModelError("expected tokenexp or separators, and a positive mincharnum")
    if separators == ("",) or (pattern == "." and not separators):
        return list
    return _splitting(separators, shortest) if separators else _matching(pattern, shortest)


@operator("com.microsoft.Tokenizer", on_host=True)
def tokenizer(
    x: Array, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Array:
    rows = list(map(_tokeniser(tokenexp, tuple(separators), mincharnum), x.flat))
    if mark:
        rows = [["\x02", *row, "\x03"] for row in rows]
    tokens = padded(rows, pad_value)
    return tokens.reshape(*x.shape, tokens.shape[1])


@operator("com.microsoft.MurmurHash3", on_host=True, fresh=True, gives_text=lambda node, reads_text: False)
def murmur_hash(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    hashes = murmur_hashes(np.asarray(x), seed % 2**32)
    return hashes if positive else hashes.view(INT32)


def _pool_tables(attributes: Attributes) -> Attributes:
    return {
        "keys": take_typed(attributes, "pool"),
        "ngram_indexes": take_vector(attributes, "ngram_indexes", INT64),
        "weights": take_vector(attributes, "weights", FLOAT32),
    }


@operator("TfIdfVectorizer", tables=_pool_tables)
def tf_idf_vectorizer(
    x: Value,
    *,
    keys: Array,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Array,
    weights: Array,
) -> Value:
    words, pool = np.unique(keys, return_inverse=True)
    tokens = look_up(as_rows(x), words, np.arange(len(words) + 1))
    width = int(ngram_indexes.max(initial=-1)) + 1
    factors = np.ones(width, FLOAT32)
    factors[ngram_indexes] = weights if mode != "TF" and len(weights) else 1
    columns = []
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1):
        grams = pool[start:end].reshape(-1, length)
        own, ngram_indexes = ngram_indexes[: len(grams)], ngram_indexes[len(grams) :]
        if min_gram_length <= length <= max_gram_length and len(grams):
            for step in range(1, 2 if length == 1 else max_skip_count + 2):
                if not size.less((length - 1) * step, tokens.shape[1]):
                    break
                columns.append(_columns(tokens, len(words), grams, own, step))

    counts = broadcast_to(x.graph.constant(0, FLOAT32), (tokens.shape[0], width))
    if columns:
        found = concatenate(columns, 1)
        counts = scatter(counts, 1, found, (found >= 0).astype(FLOAT32), "add")
    result = {"TF": counts, "IDF": f.minimum(counts, 1), "TFIDF": counts}[mode]
    return reshape(result if (factors == 1).all() else result * factors, (*x.shape[:-1], width))


def _columns(tokens: Value, words: int, grams: Array, columns: Array, step: int) -> Value:
    """The column of the n-gram that begins at each token, or -1. Its prefixes are numbered in turn, as in a trie."""
    length = grams.shape[1]
    starts = tokens.shape[1] - (length - 1) * step
    prefixes = narrow(tokens, 1, 0, starts)
    known = grams[:, 0]
    count = words
    for place in range(1, length):
        longer, known = np.unique(known * (words + 1) + grams[:, place], return_inverse=True)
        following = narrow(tokens, 1, place * step, starts)
        prefixes = Find()(prefixes * (words + 1) + following, tokens.graph.constant(longer))
        count = len(longer)
    table = np.full(count + 1, -1, INT64)
    table[known] = columns
    return take(table, prefixes)
