"""A stream gives what one run over all the tokens does."""

import copy
import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphexec as gx
import graphexec.onnxruntime as rt
from tests.kernels import harness
from tests.onnx.models import parse
from tests.stream.decoders import SPELLINGS, VOCABULARY, decoder, empty_caches, feeds

IDS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 600))


@functools.cache
def whole():
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(decoder("Concat").SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds(IDS, 0, 600) | empty_caches(2)), strict=True))


def load(model, **options):
    return gx.load(model, harness.DEVICE, **options)


def assert_steps(stream, *cuts, atol=2e-4):
    for start, end in itertools.pairwise(cuts):
        (logits,) = stream.run(feeds(IDS, start, end)).values()
        assert type(logits) is np.ndarray
        assert_allclose(logits, whole()["logits"][:, start:end], atol=atol)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_caches_grow_in_place(spelling):
    stream = load(decoder(spelling)).stream()
    assert_steps(stream, 0, 5)
    buffer = stream._held["past_1_key"]
    assert_steps(stream, 5, 6, 7, 20)
    assert stream._held["past_1_key"] is buffer
    assert_steps(stream, 20, 599, 600)
    assert stream.length == 600
    assert_allclose(stream.state["past_1_value"], whole()["present_1_value"], atol=2e-5)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("dtype", "precision"), [("float16", "float32"), ("float32", "fast")])
def test_caches_of_16_bits(spelling, dtype, precision):
    stream = load(decoder(spelling, dtype), precision=precision).stream()
    assert_steps(stream, 0, 12, 13, atol=0.1)
    assert stream._held["past_0_key"].dtype == np.float16
    assert stream.state["past_0_key"].dtype == dtype


def test_reset_copy_and_truncate():
    stream = load(decoder("GroupQueryAttention")).stream()
    assert_steps(stream, 0, 9)
    twin = copy.copy(stream)
    stream.truncate(4)
    stream.run(feeds(IDS[::-1], 4, 11))
    assert_steps(twin, 9, 12)
    stream.truncate(4)
    assert_steps(stream, 4, 7)
    with pytest.raises(ValueError, match="from 0 to 7"):
        stream.truncate(8)
    stream.reset()
    assert stream.state == {}
    assert_allclose(stream.run(feeds(IDS[:1], 0, 3))["logits"], whole()["logits"][:1, :3], atol=2e-4)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_failed_run_changes_nothing(spelling):
    """The last node fails, after every cache has been written to."""
    ending = "logits = MatMul(x2, head) picked = Gather<axis=2>(x2, input_ids)"
    stream = load(decoder(spelling, ending=ending)).stream()
    assert_steps(stream, 0, 6)
    before = stream.state
    with pytest.raises(IndexError):
        stream.run(feeds(IDS, 6, 8) | {"input_ids": [[1, 99]] * 2}, ["picked"])
    with pytest.raises(ValueError, match="attention_mask"):
        stream.run({"input_ids": IDS[:, :1]})
    with pytest.raises(ValueError, match="batch = 1"):
        stream.run(feeds(IDS[:1], 6, 7))
    np.testing.assert_equal(stream.state, before)
    assert_steps(stream, 6, 8)


def test_a_failed_run_that_went_back_in_the_cache_changes_nothing():
    ending = "logits = MatMul(x2, head) picked = Gather<axis=2>(x2, input_ids)"
    stream = load(decoder("GroupQueryAttention", ending=ending)).stream()
    assert_steps(stream, 0, 6)
    with pytest.raises(IndexError):
        stream.run(feeds(IDS, 2, 4) | {"input_ids": [[1, 99]] * 2}, ["picked"])
    assert_steps(stream, 6, 8)


def test_a_state_can_be_fed_and_fetched():
    model = load(decoder("Attention"))
    first, second = model.stream(), model.stream()
    assert first.run(feeds(IDS, 0, 7), outputs=[]) == {}
    state = first.state
    results = second.run(feeds(IDS, 7, 9) | state, ["logits", "present_0_key"])
    assert_allclose(results["logits"], whole()["logits"][:, 7:9], atol=2e-4)
    assert_allclose(results["present_0_key"], whole()["present_0_key"][:, :, :9], atol=2e-5)
    np.testing.assert_equal(state, first.state)


def test_a_cache_that_outgrows_its_buffer_in_one_run():
    text = "(float[b, 2] x, float[b, n] past) => (float[b] y, float[b, m] present) "
    text += "{ more = Tile(x, times) present = Concat<axis=1>(past, more) y = ReduceSum<keepdims=0>(present, one) }"
    stream = load(parse(text, times=np.int64([1, 100]), one=np.int64([1]))).stream()
    assert [stream.run({"x": [[1, 2]]})["y"].item() for _ in range(4)] == [300, 600, 900, 1200]


@pytest.mark.parametrize("body", ["", "unread = NonZero(x)"])
def test_a_recurrent_state(body):
    signature = "(float[b, 3] x, float[2, b, 3] s) => (float[2, b, 3] y, float[2, b, 3] t)"
    model = load(parse(f"{signature} {{ t = Add(s, x) y = Neg(t) {body} }}"))
    stream = model.stream(carry={"t": "s"})
    stream.run({"x": np.ones((4, 3), "f")})["y"][...] = 9
    twin = stream.copy()
    assert_array_equal(stream.run({"x": np.ones((4, 3), "f")})["y"], np.full((2, 4, 3), -2))
    assert_array_equal(twin.state["s"], np.ones((2, 4, 3)))
    with pytest.raises(NotImplementedError, match='"s" is not a cache'):
        stream.truncate(0)
    with pytest.raises(ValueError, match="pass carry="):
        model.stream()
    with pytest.raises(ValueError, match='no input "z"'):
        model.stream({"t": "z"})


def test_a_buffer_that_is_bound_as_past_and_present_is_updated_in_place(monkeypatch):
    session = rt.InferenceSession(decoder("GroupQueryAttention").SerializeToString())
    binding = session.io_binding()
    buffers = {name: np.full((2, 1, 30, 16), np.nan, "f") for name in empty_caches(2)}
    for name, buffer in buffers.items():
        binding.bind_cpu_input(name, buffer)
        binding.bind_output(name.replace("past", "present"), "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
    binding.bind_output("logits")
    monkeypatch.delattr(rt.OrtValue, "update_inplace")  # which would copy
    for start, end in [(0, 10), (10, 11), (11, 12)]:
        for name, array in feeds(IDS, start, end).items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        assert_allclose(binding.get_outputs()[-1].numpy(), whole()["logits"][:, start:end], atol=2e-4)
    assert_allclose(buffers["past_1_key"][:, :, :12], whole()["present_1_key"][:, :, :12], atol=2e-5)
    assert np.isnan(buffers["past_1_key"][:, :, 12:]).all()


def test_an_unknown_output_that_is_bound_to_an_input_is_named():
    session = rt.InferenceSession(parse("(float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    binding, x = session.io_binding(), np.ones(3, "f")
    binding.bind_cpu_input("x", x)
    binding.bind_output("z", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    with pytest.raises(gx.Error, match="no value called 'z'"):
        session.run_with_iobinding(binding)
