"""With `skip_padding`, real tokens get the same results and padding gets zeros."""

import pickle

import numpy as np
import pytest

import graphexec as gx
import graphexec.onnxruntime as rt
from graphexec.ir.size import sample
from graphexec.ir.source import trace
from graphexec.ops.matmul import MatMul
from graphexec.padding import PackedSource
from tests.arrays import noise
from tests.kernels import harness
from tests.onnx.models import ints, parse

MASKS = [
    [[1, 1, 0, 0, 0], [1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]],
    np.arange(40) < np.random.default_rng(0).integers(1, 41, (24, 1)),
    [[1]],
    [[0, 0]],
]
ATTENTION = {
    "a mask of keys": "t = Add(s, bias)",
    "a relative bias": "gap = Sub(column, row) far = Cast<to=1>(gap) near = Sub(s, far) t = Add(near, bias)",
    "unrecognised": "capped = Softsign(s) t = Add(capped, bias)",
}


def encoder(attention="a mask of keys"):
    return parse(
        f"""(int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] types)
        => (float[b, n, 16] y, float[b, 16] sum) {{
        shape = Shape(input_ids) count = Gather(shape, one) zero = Sub(one, one) row = Range(zero, count, one)
        column = Unsqueeze(row, second) words = Gather(table, input_ids) places = Gather(table, row)
        kinds = Gather(table, types) both = Add(words, kinds) all = Add(both, places) x = LayerNormalization(all, gain)
        real = Cast<to=1>(attention_mask) hidden = Sub(real, unit) low = Mul(hidden, large)
        bias = Unsqueeze(low, middle) p = MatMul(x, w) split = Reshape(p, heads)
        q = Transpose<perm=[0,2,1,3]>(split) k = Transpose<perm=[0,2,3,1]>(split)
        s = MatMul(q, k) {ATTENTION[attention]} weights = Softmax(t) o = MatMul(weights, q)
        j = Transpose<perm=[0,2,1,3]>(o) rows = Reshape(j, flat) g = Gemm(rows, w, gain) whole = Shape(x)
        back = Reshape(g, whole) y = Add(back, x) kept = Unsqueeze(real, last) z = Mul(y, kept)
        sum = ReduceSum<keepdims=0>(z, second) }}""",
        table=noise(50, 16),
        w=noise(16, 16, seed=1) / 6,
        gain=noise(16, seed=2),
        one=np.int64(1),
        unit=np.float32(1),
        large=np.float32(1e4),
        second=ints(1),
        middle=ints(1, 2),
        last=ints(2),
        heads=ints(0, 0, 2, 8),
        flat=ints(-1, 16),
    )


def feeds(mask):
    ids = np.random.default_rng(0).integers(0, 50, np.shape(mask))
    return {"input_ids": ids, "attention_mask": np.int64(mask), "types": ids % 2}


@pytest.mark.parametrize("attention", ATTENTION)
def test_real_tokens_get_the_same_results(attention):
    padded, packed = gx.load(encoder(attention)), gx.load(encoder(attention), harness.DEVICE, skip_padding=True)
    for mask in MASKS:
        expected, actual = padded.run(feeds(mask)), packed.run(feeds(mask))
        np.testing.assert_allclose(actual["y"], expected["y"] * np.float32(mask)[..., None], atol=2e-5)
        np.testing.assert_allclose(actual["sum"], expected["sum"], atol=2e-4)


def test_no_work_is_spent_on_padding():
    source = PackedSource(gx.load(encoder()).source)
    graph = trace(source, [(5, 7)] * 3 + [(11,), (5, 7), (11,), (11,)], ["y"])
    heavy = [
        node.outputs[0] for node in graph.live_nodes() if node.op.name in (MatMul().name, "Attention", "LayerNorm")
    ]
    assert [sample(value.size) for value in heavy] == [11 * 16] * 4


def test_the_option_is_kept_and_checked(monkeypatch):
    model = pickle.loads(pickle.dumps(gx.load(encoder(), skip_padding=True))).replace(threads=1)
    model.prepare(dict.fromkeys(feeds([[1]]), (5, 5)))
    assert not model.run(feeds(MASKS[0]))["y"][0, 2:].any()
    assert len(model.runner().programs) == 1
    with pytest.raises(ValueError, match="attention_mask"):
        model.run(feeds([[1, 1]]) | {"attention_mask": [1, 1]})
    unmasked = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    with pytest.raises(ValueError, match="skip_padding needs"):
        gx.load(unmasked, skip_padding=True)
    monkeypatch.setitem(rt.session.defaults, "skip_padding", True)
    assert not rt.InferenceSession(encoder().SerializeToString()).run(None, feeds(MASKS[0]))[0][0, 2:].any()
    assert rt.InferenceSession(unmasked.SerializeToString()).run(None, {"x": np.float32([1])}) == [-1]
