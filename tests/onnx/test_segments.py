"""Control flow and shapes that depend on data: results, and how few plans they take."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import graphexec as gx
from graphexec.onnx.control_flow.segmented import SegmentedModel
from graphexec.plan import front
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, parse, run

POWERS = """(int64 n, float[N] x) => (float[N] y, float[?, ?] heads) {
    factor = Relu(x)
    y, heads = Loop<body = body (int64 i, bool on, float[N] x) => (bool still, float[N] next, float[?] head) {
        still = Identity(on)
        next = Mul(x, factor)
        start = Unsqueeze(i, zero)
        stop = Add(start, one)
        head = Slice(next, start, stop)
    }>(n, , x) }"""
CONSTANTS = {"zero": ints(0), "one": ints(1)}


@pytest.fixture
def plans(monkeypatch):
    """Grows by one for each plan that is compiled."""
    traced, trace = [], front.trace
    monkeypatch.setattr(front, "trace", lambda *arguments: traced.append(None) or trace(*arguments))
    return traced


def test_a_loop_with_captures_and_a_shadowed_name(plans):
    model, x = gx.load(parse(POWERS, **CONSTANTS)), noise(40)
    y, heads = model.run({"n": 30, "x": x}).values()
    np.testing.assert_allclose(y, x * np.maximum(x, 0) ** 30, rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(heads[:, 0], (x * np.maximum(x, 0) ** np.arange(1, 41))[:30], rtol=1e-4, atol=1e-30)
    assert len(plans) <= 4


def test_no_trips_give_a_copy_of_the_input():
    x = noise(3)
    y, heads = run(parse(POWERS, **CONSTANTS), n=np.array(0), x=x)
    assert y.tolist() == x.tolist() and not np.shares_memory(x, y) and len(heads) == 0


def test_threads_and_pickles_agree():
    model, feeds = gx.load(parse(POWERS, **CONSTANTS)), [{"n": n, "x": noise(8 + n)} for n in range(1, 9)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.run, feeds))
    twin = pickle.loads(pickle.dumps(model))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(twin.run(feed)["heads"], result["heads"])


def test_a_length_from_data_compiles_once(plans):
    text = """(float[N] x) => (int64[?] y) {
        total = ReduceSum<keepdims=0>(x)
        length = Cast<to=7>(total)
        y = Range(first, length, step) }"""
    model = gx.load(parse(text, first=np.int64(0), step=np.int64(2)))
    for length in range(2, 40):
        assert model.run({"x": np.ones(length, np.float32)})["y"].tolist() == list(range(0, length, 2))
    assert len(plans) == 2


def test_an_if_on_sizes_is_traced_whole():
    text = """(float[N, M] x) => (float y) {
        rows = Shape<end=1>(x)
        is_one = Equal(rows, one)
        y = If<then_branch = a () => (float[M] r) { r = Squeeze(x, zero) },
               else_branch = b () => (float[N, M] r) { r = Neg(x) }>(is_one) }"""
    model = gx.load(parse(text, **CONSTANTS))
    assert type(model) is gx.Model
    for x, expected in [(noise(1, 3), noise(1, 3)[0]), (noise(2, 3), -noise(2, 3))]:
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected, strict=True)


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("x", [noise(3, 4), -abs(noise(2, 4))])
def test_nested_ifs_around_a_selection(flag, x):
    text = """(bool flag, float[N, 4] x) => (float[?] y) {
        scaled = MatMul(x, w)
        y = If<then_branch = a () => (float[?] r) {
            positive = Greater(x, nothing)
            places = NonZero(positive)
            count = Size(places)
            is_empty = Equal(count, zero)
            r = If<then_branch = c () => (float[?] s) { s = Identity(bias) },
                   else_branch = d () => (float[?] s) { rows = Transpose(places) s = GatherND(scaled, rows) }>(is_empty)
        }, else_branch = b () => (float[?] r) { r = ReduceSum<keepdims=0>(scaled, zero) }>(flag) }"""
    model = parse(text, w=noise(4, 4), bias=noise(2), nothing=np.float32(0), zero=ints(0))
    assert_like_onnxruntime(model, {"flag": np.array(flag), "x": x})


SWITCHED = """(int64 rate, bool[1] negate, float[N] x) => (float[N] y) {
    is_high = Greater(rate, limit)
    a = If<then_branch = a () => (float[N] r) { r = Mul(x, x) },
           else_branch = b () => (float[N] r) { f = Cast<to=1>(rate) r = Add(x, f) }>(is_high)
    y = If<then_branch = c () => (float[N] r) { r = Neg(a) },
           else_branch = d () => (float[N] r) { r = Identity(a) }>(negate) }"""


def test_ifs_on_switches_take_a_plan_for_each_outcome(plans):
    model, x = gx.load(parse(SWITCHED, limit=np.int64(100))), noise(5)
    for rate in [*range(300), 7, 200]:
        for negate in (False, True):
            feeds = {"rate": np.array(rate) if rate % 3 else rate, "negate": np.array([negate]), "x": x}
            np.testing.assert_array_equal(model.run(feeds)["y"], (x * x if rate > 100 else x + rate) * (1 - 2 * negate))
    assert len(plans) == 1 + 4


@pytest.mark.parametrize("rate", [np.array(1.0), np.array([1, 1]), "1", None])
def test_a_known_setting_is_still_checked(rate):
    model, feeds = gx.load(parse(SWITCHED, limit=np.int64(100))), {"negate": np.array([True]), "x": noise(5)}
    model.run({**feeds, "rate": np.array(1)})
    with pytest.raises(gx.Error, match='"rate"'):
        model.run(feeds if rate is None else {**feeds, "rate": rate})


def test_any_value_by_name_and_errors_in_the_users_terms():
    model = gx.load(parse(POWERS, **CONSTANTS))
    assert isinstance(model, SegmentedModel)
    assert model.run({"n": 1, "x": [1.0, -2.0]}, ["factor", "x"])["factor"].tolist() == [1, 0]
    for feeds, outputs, message in [
        ({"n": 1}, None, '"x" is missing'),
        ({"n": 1, "x": noise(2, 2)}, None, 'input "x": expected float32'),
        ({"n": np.int32(1), "x": noise(2)}, None, 'input "n": expected int64'),
        ({"n": 1, "x": noise(2)}, ["next"], "no value called 'next'"),
    ]:
        with pytest.raises(gx.Error, match=message):
            model.run(feeds, outputs)


def test_outputs_share_no_memory():
    text = """(seq(float[?]) parts) => (seq(float[?]) more, float[?] first, float[?] again, float[2] weight) {
        more = SequenceInsert(parts, w)
        first = SequenceAt(more, position)
        again = Identity(first)
        weight = Identity(w) }"""
    model, part = gx.load(parse(text, w=noise(2), position=np.int64(0))), noise(3)
    arrays = [part]
    for _ in range(2):
        more, *tensors = model.run({"parts": [part]}).values()
        arrays += more + tensors
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_float_arithmetic_on_sizes_can_give_a_shape():
    text = """(float[N] x) => (float[?] y) {
        length = Shape(x)
        real = Cast<to=1>(length)
        root = Sqrt(real)
        stop = Cast<to=7>(root)
        y = Slice(x, zero, stop) }"""
    model = gx.load(parse(text, zero=ints(0)))
    assert [model.run({"x": noise(n)})["y"].size for n in (9, 17, 9, 0)] == [3, 4, 3, 0]


@pytest.mark.parametrize(
    ("steps", "function"),
    [
        ("a = Mul(real, half) b = Floor(a)", lambda n: np.floor(n * np.float32(1.5))),
        ("a = Div(real, three) b = Ceil(a)", lambda n: np.ceil(n / 3)),
        ("a = Div(real, fortyone) c = Add(a, three) b = Ceil(c)", lambda n: np.ceil(n / 41 + 3)),
        ("a = Div(real, three) b = Add(a, a)", lambda n: n / 3 + n / 3),
        ("a = Sub(three, real) b = Div(a, half)", lambda n: (3 - n) / np.float32(1.5)),
        ("a = Div(real, fortyone) b = Mul(a, fortyone)", lambda n: n / 41 * 41),
        ("b = Mul(real, tenths)", lambda n: n * np.float32(0.7)),
        ("a = Sqrt(real) c = Round(a) b = Max(c, three)", lambda n: max(np.rint(np.sqrt(n)), 3)),
        ("a = Reciprocal(real) c = Mul(a, fortyone) b = Mul(c, real)", lambda n: 1 / n * 41 * n),
    ],
)
def test_float_arithmetic_on_sizes_gives_what_floats_give(plans, steps, function):
    text = f"""(float[N] x) => (int64[1] y, float[?] z) {{
        length = Shape(x) real = Cast<to=1>(length) {steps} y = Cast<to=7>(b)
        count = Abs(y) z = ConstantOfShape(count) }}"""
    numbers = {"half": 1.5, "three": 3, "fortyone": 41, "tenths": 0.7}
    model = gx.load(parse(text, **{name: np.float32(number) for name, number in numbers.items()}))
    for length in (10, 8, *range(11, 100)):
        y, z = model.run({"x": noise(length)}).values()
        assert y.item() == int(function(np.float32(length))) and z.size == abs(y.item())
    assert len(plans) == 1


@pytest.mark.parametrize(
    "resize",
    [
        "sides = Shape<start=2>(x) shorter = ReduceMin(sides) real = Cast<to=1>(shorter) scale = Div(twenty, real) "
        "scales = Concat<axis=0>(one, one, scale, scale) y = Resize<mode='linear'>(x, , scales)",
        "sides = Shape<start=2>(x) real = Cast<to=1>(sides) shorter = ReduceMin(real) scale = Div(twenty, shorter) "
        "new = Mul(real, scale) sizes = Cast<to=7>(new) y = Resize<mode='linear', axes=[2, 3]>(x, , , sizes)",
        "y = Resize<mode='linear', axes=[2, 3], keep_aspect_ratio_policy='not_smaller'>(x, , , square)",
    ],
    ids=["scales", "sizes", "policy"],
)
def test_resizing_the_shorter_side_compiles_once(plans, resize):
    weights = {"twenty": np.float32([20]), "one": np.float32([1]), "square": ints(20, 20)}
    file = parse("(float[1,2,H,W] x) => (float[1,2,?,?] y) {" + resize.replace("'", '"') + "}", **weights)
    model, images = gx.load(file), [noise(1, 2, *sides) for sides in [(12, 18), (15, 24), (30, 36), (25, 45)]]
    results = [model.run({"x": x})["y"] for x in images]
    assert len(plans) == 1
    for x, y in zip(images, results, strict=True):
        sides = (20, 20 * x.shape[3] // x.shape[2])
        np.testing.assert_allclose(y, gx.jit(partial(gx.interpolate, size=sides, mode="bilinear"))(x), atol=1e-6)


def test_transforms_of_any_length_take_two_plans(plans):
    model = gx.load(parse("(float[1,N,1] x) => (float[1,N,2] y) { y = DFT(x) }"))
    for length in range(20, 80):
        x = noise(1, length, 1)
        np.testing.assert_allclose(model.run({"x": x})["y"].view("complex64"), np.fft.fft(x, axis=1), atol=1e-5)
    assert len(plans) == 2


def test_scales_given_as_an_input_compile_once(plans):
    model = gx.load(parse("(float[N,6] x, float[2] scales) => (float[?,?] y) { y = Resize(x, , scales) }"))
    x = noise(4, 6)
    for scale in 1.5, 1 / 3, 2.5, 0.7:
        y = model.run({"x": x, "scales": np.float32([1, scale])})["y"]
        columns = np.ceil((np.arange(int(6 * scale)) + 0.5) / scale - 1 - 1e-9).astype(int)
        np.testing.assert_array_equal(y, x[:, columns])
    assert len(plans) == 1
    with pytest.raises(gx.Error, match="a scale must be positive"):
        model.run({"x": x, "scales": np.float32([1, -0.5])})


def test_identities_and_ifs_pass_on_tensors_and_sequences():
    text = """(float[N] x) => (float[N] y) {
        same = Identity(x)
        negated = Neg(same)
        parts = SequenceConstruct(negated, x)
        length = Shape(x)
        is_one = Equal(length, one)
        chosen = If<then_branch = a () => (seq(float[N]) r) { r = Identity(parts) },
                    else_branch = b () => (seq(float[N]) r) { r = Identity(parts) }>(is_one)
        first = SequenceAt(chosen, position)
        again = Identity(first)
        y = Mul(again, x) }"""
    (y,) = run(parse(text, one=ints(1), position=np.int64(0)), x=noise(3))
    np.testing.assert_array_equal(y, -noise(3) * noise(3))


@pytest.mark.parametrize(
    ("body", "is_vectorised"),
    [
        ("d = Sub(rows, row) s = ReduceSumSquare<axes=[1], keepdims=0>(d)", True),
        ("three = Constant<value_float=3.0>() d = Sub(row, rows) p = Pow(d, three) s = ReduceMax<axes=[0]>(p)", True),
        ("d = Sub(rows, row) s = ReduceSumSquare<axes=[-1], keepdims=0>(d)", False),
        ("w = Constant<value_floats=[1.0, 2, 3]>() d = Mul(w, row) e = Add(d, rows) s = ReduceL1<axes=[1]>(e)", False),
    ],
)
def test_a_scan_of_distances_is_one_broadcast(body, is_vectorised):
    text = f"""(float[N, 3] x, float[M, 3] known) => (float[N, 3] same, float[M, ?] y) {{
        same, y = Scan<num_scan_inputs=1, body=g (float[N, 3] rows, float[3] row) => (float[N, 3] kept, s) {{
            kept = Identity(rows) {body}
        }}>(x, known)
    }}"""
    model = parse(text, opset=17)
    model.graph.output[1].type.tensor_type.ClearField("shape")
    assert all(node.op_type != "Scan" for node in gx.onnx.read(model).document.body.nodes) == is_vectorised
    assert_like_onnxruntime(model, {"x": noise(4, 3), "known": noise(3, 3, seed=1)})
