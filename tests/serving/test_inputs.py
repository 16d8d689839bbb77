"""Odd inputs give the results of clean ones, bad ones are named, and no memory is shared."""

import itertools

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import noise
from tests.onnx.models import ints, parse
from tests.serving.models import assert_same, encoder, tokens


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 3, axis=1)[:, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "subclass": np.ma.array,
    "list": np.ndarray.tolist,
    "list of rows": list,
    "dlpack": lambda x: Foreign(np.asfortranarray(x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array(load, form):
    model, feeds = load(encoder(8)), {name: np.repeat(x, 3, axis=0) for name, x in tokens(1, 5).items()}
    assert_same(model.run({name: FORMS[form](x) for name, x in feeds.items()}), model.run(feeds))


@pytest.mark.parametrize("sizes", [[(0, 4), (2, 4), (2, 0)], [(2, 4), (0, 4), (2, 0), (0, 0)]])
def test_empty_batches_come_first_or_later(load, sizes):
    model = load(encoder(8))
    for batch, length in sizes:
        assert model.run(tokens(batch, length))["y"].shape == (batch, length, 8)
    np.testing.assert_allclose(model.run(tokens())["y"], load(encoder(8)).run(tokens())["y"], atol=1e-5)


GOOD = tokens(2, 3)


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({"ids": GOOD["ids"]}, ValueError, 'input "gain" is missing'),
        (GOOD | {"mask": GOOD["ids"]}, ValueError, 'no input "mask"'),
        ({"ids": GOOD["ids"], "Gain": GOOD["gain"]}, ValueError, 'no input "Gain"'),
        (GOOD | {"gain": noise(6)}, ValueError, r'input "gain": expected float32 of shape \(N, T\), got shape \(6,\)'),
        (GOOD | {"gain": noise(2, 4)}, ValueError, 'input "gain": .* with T = 3 as in "ids"'),
        (GOOD | {"gain": np.ones((2, 3))}, gx.Error, 'input "gain": .* got float64'),
        (GOOD | {"gain": None}, gx.Error, 'input "gain"(: .* got object| is missing)'),
        (GOOD | {"gain": [[1, 2], [3]]}, gx.Error, 'input "gain"'),
        (GOOD | {"ids": [[0.5] * 3] * 2}, gx.Error, 'input "ids": .* got float64'),
        (GOOD | {"ids": [[2**63] * 3] * 2}, gx.Error, f'input "ids": .* {2**63} does not fit'),
        (GOOD | {"ids": np.full((2, 3), 50)}, gx.Error, r"node 'embed' \(Gather\): index 50 is out of range"),
        (GOOD | {"ids": np.full((2, 3), -(2**63))}, gx.Error, f"index {-(2**63)} is out of range"),
        (GOOD | {"gain": np.broadcast_to(np.float32(0), (2**25, 2**25))}, gx.Error, 'input "gain"'),
        (list(GOOD.values()), gx.Error, "expected a dict"),
    ],
)
def test_a_bad_input_is_named_and_does_no_harm(load, feeds, kind, message):
    model = load(encoder(8))
    before = model.run(GOOD)
    with pytest.raises(kind, match=message) as caught:
        model.run(feeds)
    assert isinstance(caught.value, gx.Error)
    assert_same(model.run(GOOD), before)


def test_a_size_that_the_file_fixes(load):
    with pytest.raises(gx.Error, match=r'input "x": expected float32 of shape \(N, 3\), got shape \(2, 4\)'):
        load(parse("(float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }")).run({"x": noise(2, 4)})


@pytest.mark.parametrize(("outputs", "message"), [(["ghost"], "no value called 'ghost'"), (7, "a list of names")])
def test_bad_outputs(outputs, message):
    with pytest.raises(gx.Error, match=message):
        gx.load(encoder(8)).run(GOOD, outputs)


@pytest.mark.parametrize("threads", [0, -1, 257, 1.5, True, "many"])
def test_bad_thread_counts(threads):
    with pytest.raises(gx.Error, match="expected a whole number from 1 to 256"):
        gx.load(encoder(8), threads=threads)


@pytest.mark.parametrize("size", [4, 20_000], ids=["small", "recycled"])
@pytest.mark.parametrize("extra", ["", "n = NonZero(x)"], ids=["whole", "segmented"])
def test_outputs_share_memory_with_nothing(load, size, extra):
    text = f"""(float[N] x) => (float[N] x, float[N] a, float[N] w, float[N] b, float[N] c, float[1, N] d)
        {{ a = Identity(x)  b = Add(x, w)  c = Identity(b)  d = Unsqueeze(b, zero)  {extra} }}"""
    model, x = load(parse(text, w=noise(size, seed=1), zero=ints(0))), noise(size)
    first, second = model.run({"x": x}), model.run({"x": x})
    for a, b in itertools.combinations([x, *first.values(), *second.values()], 2):
        assert not np.shares_memory(a, b)
    for array in first.values():
        array[...] = np.nan
    view = second["b"][1:]
    del first, second, array, a, b
    assert_same({"w": model.run({"x": -x})["w"], "x": x}, {"w": noise(size, seed=1), "x": noise(size)})
    np.testing.assert_array_equal(view, (x + noise(size, seed=1))[1:])


def test_a_rank_past_the_limit(load):
    model = load(parse("(float x) => (float[] y) { y = Unsqueeze(x, axes) }", axes=np.arange(70)))
    with pytest.raises(gx.Error, match="70 dimensions; the most is 32"):
        model.run({"x": np.float32(1)})


@pytest.mark.parametrize("first", [1, 2**20], ids=["later", "at once"])
def test_an_input_that_asks_for_too_much_memory(load, first):
    model = load(parse("(float[N] x) => (float[N, N] y) { c = Unsqueeze(x, one)  y = Add(x, c) }", one=ints(1)))
    for size in (first + 1, 2**20 - 1, 2):
        if size == 2:
            np.testing.assert_array_equal(model.run({"x": [1, 2]})["y"], [[2, 3], [3, 4]])
        else:
            with pytest.raises(gx.Error, match=r"fit in memory|cannot allocate"):
                model.run({"x": np.zeros(size, np.float32)})


@pytest.mark.parametrize("contents", [b"", b"<html>", encoder(8).SerializeToString()[:500]], ids=len)
def test_a_file_that_is_no_model(load, tmp_path, contents):
    (tmp_path / "a model.onnx").write_bytes(contents)
    with pytest.raises(gx.Error, match=r"a model\.onnx' is not an ONNX model: it is"):
        load(tmp_path / "a model.onnx")
