"""GroupQueryAttention's rarer forms."""

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, one_node, run

HEADS = {"num_heads": 2, "kv_num_heads": 1}
COS, SIN = np.cos(noise(40, 8)), np.sin(noise(40, 8))


def node(tokens, lengths, past=None, *rest, new=None, outputs=3, **attributes):
    batch, random = len(lengths), np.random.default_rng(tokens)
    q = random.standard_normal((batch, tokens, 32), np.float32)
    k, v = random.standard_normal((2, batch, tokens if new is None else new, 16), np.float32)
    inputs = [q, k, v, *(past or [None, None]), np.int32(lengths) - 1, np.int32(max(lengths)), *rest]
    return one_node("com.microsoft.GroupQueryAttention", inputs, outputs, **HEADS, **attributes)


def cache(batch, rows):
    return list(noise(2, batch, 1, rows, 16))


def reference(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_sliding_cache_evicts_as_onnxruntimes_does(capacity, has_bias):
    past, length = cache(1, capacity), 0
    for tokens in (3, 1, 1, 9, 1, 1, 1, 2, 1):
        length += tokens
        rest = [COS, SIN, None, noise(1, 2, tokens, length) if has_bias else None]
        model, feeds = node(tokens, [length], past, *rest, local_window_size=4, sliding_window_cache=1, do_rotary=1)
        (y, *past), (expected, *present) = run(model, **feeds), reference(model, feeds)
        np.testing.assert_allclose(y, expected, atol=1e-5)
        rows = length
        while rows > capacity:
            rows -= capacity - 3
        np.testing.assert_allclose(np.array(past)[..., :rows, :], np.array(present)[..., :rows, :], atol=1e-5)


def test_a_sliding_cache_holds_its_window():
    model, feeds = node(1, [3], cache(1, 2), local_window_size=4, sliding_window_cache=1)
    with pytest.raises(gx.errors.ShapeError, match="window of 4 tokens, got 2"):
        run(model, **feeds)


def test_bidirectional():
    assert_like_onnxruntime(*node(3, [5], cache(1, 2), causal=0))


@pytest.mark.parametrize("past_rows", [0, 4])
def test_a_first_prompt_counts_on_from_its_first_position(past_rows):
    positions = np.int64([[2, 9, 4]])
    assert_like_onnxruntime(*node(3, [3 + past_rows], cache(1, past_rows), COS, SIN, positions, do_rotary=1))


def test_another_layers_cache():
    assert_like_onnxruntime(*node(2, [5], cache(1, 5), COS, SIN, new=0, do_rotary=1))


def test_chunks_that_are_padded_at_their_end():
    model, feeds = node(3, [6, 4], cache(2, 8), COS, SIN, *[None] * 7, np.int32([3, 1]), do_rotary=1)
    for got, wanted, rows in zip(run(model, **feeds), reference(model, feeds), [(3, 1), (6, 4), (6, 4)], strict=True):
        for entry, count in enumerate(rows):
            np.testing.assert_allclose(got[entry, ..., :count, :], wanted[entry, ..., :count, :], atol=1e-5)


@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_a_query_that_sees_no_key_gives_zeros(softcap):
    bias = np.where(np.arange(4) < 2, -np.inf, np.zeros((1, 1, 4, 4))).astype(np.float32)
    model, feeds = node(4, [4], None, None, None, None, bias, softcap=softcap)
    y = run(model, **feeds)[0]
    np.testing.assert_array_equal(y[0, :2], 0)
    np.testing.assert_allclose(y[0, 2], np.tile(feeds["x2"][0, 2], 2), atol=1e-6)


def test_queries_and_keys_are_normalised():
    weights = noise(2, 16)
    model, feeds = node(3, [3], None, *[None] * 7, *weights, k_norm_epsilon=0.5)
    plain, expected = node(3, [3])
    for name, weight, epsilon in zip(("x0", "x1"), weights, (1e-6, 0.5), strict=True):
        heads = feeds[name].reshape(1, 3, -1, 16)
        expected[name] = (heads / np.sqrt((heads**2).mean(3, keepdims=True) + epsilon) * weight).reshape(1, 3, -1)
    np.testing.assert_allclose(run(model, **feeds)[0], reference(plain, expected)[0], atol=1e-5)


def test_scores_are_refused_only_if_they_are_read():
    model, feeds = node(3, [3], outputs=4, qk_output=1)
    with pytest.raises(gx.errors.UnsupportedError, match="qk_output"):
        gx.load(model)
    del model.graph.output[3]
    assert_like_onnxruntime(model, feeds)


@pytest.mark.parametrize(("kind", "scales"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 1, 1, 16))])
@pytest.mark.parametrize(("bits", "dtype"), [(8, np.int8), (4, np.uint8)])
@pytest.mark.parametrize("past_rows", [0, 4])
def test_a_quantised_cache(kind, scales, bits, dtype, past_rows):
    past = np.random.default_rng(0).integers(0, 256, (2, 1, 1, past_rows, 2 * bits)).astype(dtype)
    rest = [COS, SIN, None, None, None, *(abs(noise(2, *scales)) + 2) / 2**bits]
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, "do_rotary": 1}
    assert_like_onnxruntime(*node(3, [past_rows + 3], list(past), *rest, **options))
