"""Flash attention, flash decoding and the KV cache."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.attention import Attention, Masking, attention
from graphexec.ops.kv_cache import UpdateCache
from tests.kernels.harness import check, implementations, normal, run, whole_numbers

LOWEST = np.finfo("f").min


def masks(batch, heads, queries, keys):
    lengths = np.linspace(keys, 1, batch).astype(int)[:, None, None, None]
    yield ()
    yield (np.where(np.arange(keys) < lengths, 0, np.finfo("f").min).astype("f"),)
    yield (np.where(np.tri(queries, keys, keys - queries), 0, -np.inf).astype("f"),)
    yield (normal(5, heads, queries, keys),)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 3e-6), ("fast", 2e-3)])
@pytest.mark.parametrize(
    ("heads", "shared", "queries", "keys", "depth", "width"),
    [(1, 1, 1, 1, 1, 1), (6, 2, 1, 401, 64, 64), (2, 2, 3, 19, 20, 5), (4, 2, 45, 45, 32, 48), (1, 1, 70, 800, 64, 64)],
)
def test_attention(heads, shared, queries, keys, depth, width, precision, tolerance):
    q, k, v = normal(0, 2, heads, queries, depth), normal(1, 2, shared, keys, depth), normal(2, 2, shared, keys, width)
    for mask in masks(2, heads, queries, keys):
        check(Attention(depth**-0.5), q, k, v, *mask, tolerance=tolerance, precision=precision)


@pytest.mark.parametrize("nan_to_zero", [False, True])
@pytest.mark.parametrize("masked", [-np.inf, np.finfo("f").min])
def test_attention_with_every_key_masked(masked, nan_to_zero):
    q, k, v = (normal(seed, 1, 2, 40, 16) for seed in range(3))
    mask = np.where(np.tri(40, 40, -3), 0, masked).astype("f")
    check(Attention(0.25, nan_to_zero), q, k, v, mask, tolerance=3e-6)


@pytest.mark.parametrize("precision", ["float32", "fast"])
def test_attention_keeps_nan_to_its_head_and_query(precision):
    q, k, v = (normal(seed, 1, 3, 70, 64) for seed in range(3))
    q[0, 0, 5, 1], v[0, 1, 9, 2] = np.nan, np.nan
    check(Attention(0.125), q, k, v, tolerance=2e-3, precision=precision)


def test_attention_does_not_depend_on_the_thread_count():
    q, k, v = (normal(seed, 2, 3, 100, 32) for seed in range(3))
    np.testing.assert_array_equal(*(run(Attention(0.2), q, k, v, threads=n) for n in (1, 5)))


def attend(q, k, v, softcap=0, threads=3, **masking):
    def function(q, k, v, *operands):
        return attention(q, k, v, Masking(**dict(zip(masking, operands, strict=True))), 0.25, softcap)

    return run(function, q, k, v, *masking.values(), threads=threads)


def exact_weights(q, k, softcap=0, mask=0.0, starts=0, ends=np.inf, sinks=-np.inf):
    scores = q.astype(float) @ k.astype(float).repeat(q.shape[1] // k.shape[1], 1).swapaxes(2, 3) / 4
    keys = np.arange(k.shape[2])
    terms = (
        np.exp((np.tanh(scores / softcap) * softcap if softcap else scores) + mask) * (starts <= keys) * (keys < ends)
    )
    return terms / np.maximum(terms.sum(3, keepdims=True) + np.exp(sinks), 1e-300)


def assert_as_exact_as_its_terms(y, weights, v):
    v = v.astype(float).repeat(weights.shape[1] // v.shape[1], 1)
    assert (abs(y - weights @ v) <= 1e-5 * (weights @ abs(v))).all()


def maskings(queries, keys):
    places = np.arange(keys - queries, keys)[:, None]
    yield {"ends": places + 1}
    yield {"starts": places - 40, "ends": places + 1, "softcap": 1.5}
    yield {"starts": places - 3, "sinks": normal(3, 6, 1, 1)}
    yield {"ends": np.int64([keys + 9, 0])[:, None, None, None], "mask": normal(4, 6, queries, keys)}
    yield {"ends": places + 1, "mask": np.where(np.arange(keys) >= keys - 2, 0, -np.inf).astype("f")}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("queries", "keys", "shared"), [(1, 700, 2), (7, 300, 1), (2, 9, 6), (45, 800, 3)])
def test_spans_caps_and_sinks(queries, keys, shared, dtype):
    q, k = normal(0, 2, 6, queries, 16), normal(1, 2, shared, keys, 16).astype(dtype)
    v = (normal(2, 2, shared, keys, 48) * np.exp(2 * normal(3, keys, 1)) * (normal(4, keys, 48) > 0)).astype(dtype)
    for masking in maskings(queries, keys):
        assert_as_exact_as_its_terms(attend(q, k, v, **masking), exact_weights(q, k, **masking), v)


def test_values_of_very_different_sizes_stay_apart_in_long_attention():
    """Enough queries and features for the pair trick, where the CPU has it."""
    q, k = normal(0, 1, 1, 300, 64), normal(1, 1, 1, 400, 64)
    v = np.eye(400, 64, dtype="f")[None, None] * np.exp(4 * normal(2, 400, 1))
    assert_as_exact_as_its_terms(attend(q, k, v), exact_weights(q, k), v)


@pytest.mark.parametrize("queries", [2, 40])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_hidden_keys_and_values_reach_nothing(fill, spoiler, queries):
    q, k, v = normal(0, 1, 2, queries, 16), normal(1, 1, 1, 700, 16), normal(2, 1, 1, 700, 16)
    seen = (np.arange(700) > 400) & (np.arange(700) % 3 == 0) | (np.arange(queries)[:, None] == 0) & (
        np.arange(700) == 1
    )
    spoiled = [np.where(seen.any(0)[:, None], x, np.float32(spoiler)) for x in (k, v)]
    y = attend(q, *spoiled, mask=np.where(seen, 0, fill).astype("f"))
    assert_as_exact_as_its_terms(y, exact_weights(q, k, mask=np.where(seen, 0, -np.inf)), v)


@pytest.mark.parametrize("queries", [4, 40])
def test_nan_reaches_the_queries_that_see_it_and_no_others(queries):
    q, k, v = (normal(seed, 1, 3, queries, 16) for seed in range(3))
    q[0, 0, 1, 0] = k[0, 1, 2, 0] = v[0, 2, 3, 5] = np.nan
    expected = np.zeros(q.shape, bool)
    expected[0, 0, 1] = expected[0, 1, 2:] = expected[0, 2, 3:, 5] = True
    np.testing.assert_array_equal(np.isnan(attend(q, k, v, ends=np.arange(1, queries + 1)[:, None])), expected)


def test_decoding_does_not_depend_on_the_thread_count():
    q, k, v = normal(0, 1, 4, 3, 32), normal(1, 1, 1, 2000, 32), normal(2, 1, 1, 2000, 32)
    np.testing.assert_array_equal(attend(q, k, v, threads=1), attend(q, k, v, threads=5))


def test_a_decoded_query_does_not_depend_on_those_beside_it():
    """Which is why checking a draft gives the text that single steps do."""
    q, k, v = normal(0, 1, 5, 8, 32), normal(1, 1, 1, 516, 32), normal(2, 1, 1, 516, 32)
    ends = np.arange(509, 517)[:, None]
    together = attend(q, k, v, starts=ends - 300, ends=ends)
    for query, end in enumerate(ends):
        alone = attend(q[:, :, query : query + 1], k[:, :, : end[0]], v[:, :, : end[0]], starts=end - 300, ends=end)
        np.testing.assert_array_equal(alone[:, :, 0], together[:, :, query])


def test_a_float16_cache_is_read_as_it_is():
    def function(q, k, v):
        return gx.scaled_dot_product_attention(q, k.astype("float32"), v.astype("float32"))

    q, k, v = normal(0, 1, 2, 3, 16), normal(1, 1, 2, 9, 16).astype("e"), normal(2, 1, 2, 9, 16).astype("e")
    assert implementations(function, q, k, v)[0] == "attention"
    check(function, q, k, v, tolerance=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("held", "length", "starts"), [(0, 3, [0, 0]), (300, 303, [300, 7]), (5, 20, [17]), (9, 9, [2, 6])]
)
def test_update_cache(held, length, starts, dtype):
    past, added = whole_numbers(0, 2, 3, held, 20).astype(dtype), whole_numbers(1, 2, 3, 3, 20).astype(dtype)
    check(UpdateCache(length), past, added, np.int64(starts))


def test_update_cache_checks_where_it_writes():
    with pytest.raises(IndexError, match="index 9 is out of range for an axis of size 9"):
        run(UpdateCache(9), normal(0, 1, 1, 6, 4), normal(1, 1, 1, 3, 4), np.int64([7]))
