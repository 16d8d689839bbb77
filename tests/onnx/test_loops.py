"""Loop and Scan in the native runner, against ONNX Runtime and against the steps that Python takes."""

import _thread
import signal
import threading

import numpy as np
import pytest

import graphexec as gx
from graphexec.diagnostics.recording import Recording
from graphexec.onnx.control_flow.loops import Trips
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, parse

CONSTANTS = {"zero": ints(0), "one": ints(1), "axes": ints(0, 1), "yes": np.array(True), "limit": np.float32(50)}
# Each takes the trip `i` and the carried `a` and `b`, and gives the next as `p` and `q`, and `s` to be stacked.
BODIES = {
    "recurrence": "m = Mul(a, row) p = Tanh(m) q = Add(b, p) s = Identity(p)",
    "swap": "p = Identity(b) q = Identity(a) s = Neg(a)",
    "delay": "p = Add(a, b) q = Identity(a) s = Identity(b)",
    "unchanged": "p = Identity(a) q = Identity(x) s = Identity(i)",
    "append": "p = Concat<axis=0>(a, row) t = Neg(row) q = Concat<axis=0>(b, t) s = ReduceSum(a, zero)",
    "prepend": "p = Concat<axis=0>(row, a) q = Concat<axis=1>(b, x) s = ReduceSum(p, zero)",
    "append itself": "t = Slice(a, zero, one) p = Concat<axis=0>(a, t) q = Neg(b) s = ReduceMax(a, zero)",
    "shrink": "r = Shape<end=1>(a) p = Slice(a, one, r) q = Concat<axis=0>(b, a) s = ReduceSum(b, zero)",
    "write": "j = Unsqueeze(i, axes) p = ScatterND(a, j, row) q = ScatterND(b, j, row) s = Identity(row)",
    "read, then write": "j = Unsqueeze(i, axes) t = ReduceSum(a, zero) p = ScatterND(a, j, t) q = Neg(b) s = Neg(t)",
    "write, then read": "j = Unsqueeze(i, axes) p = ScatterND(a, j, row) q = Sub(p, a) s = ReduceSum(a, zero)",
    "write and stack the old": "j = Unsqueeze(i, axes) p = ScatterND(a, j, row) q = Neg(b) s = Identity(a)",
    "write and carry the old": "j = Unsqueeze(i, axes) p = ScatterND(a, j, row) q = Identity(a) s = Identity(b)",
    "write another": "j = Unsqueeze(i, axes) p = ScatterND(b, j, row) q = ScatterND(a, j, row) s = Identity(p)",
    "write, then slice the old": """j = Unsqueeze(i, axes) p = ScatterND(a, j, row) k = Unsqueeze(i, zero)
        t = Slice(a, zero, k) e = Add(k, one) u = Slice(a, k, e) q = Concat<axis=0>(t, u) s = Identity(u)""",
    "slice from either end": """k = Unsqueeze(i, zero) h = Sub(one, k) e = Add(h, h) f = Add(e, one)
        p = Slice(x, h, f) q = Slice(x, zero, h) s = ReduceSum(p, zero)""",
}


def loop_of(body):
    text = f"""(int64 n, float[N, M] x, float[1, M] row) => (float[?, ?] y, float[?, ?] z, stack) {{
        y, z, stack = Loop<body = body (int64 i, bool on, float[?, ?] a, float[?, ?] b) => (bool still, p, q, s) {{
            still = Identity(on) {body}
        }}>(n, yes, x, x) }}"""
    return parse(text, **CONSTANTS)


@pytest.fixture
def natively(monkeypatch):
    monkeypatch.setattr(Trips, "_interpret", None)


@pytest.mark.parametrize("body", BODIES)
def test_carried_values(natively, body):
    for width in (3, 40):
        assert_like_onnxruntime(loop_of(BODIES[body]), {"n": np.array(9), "x": noise(9, width), "row": noise(1, width)})


@pytest.mark.parametrize("body", BODIES)
def test_later_runs_agree_with_python_and_leave_earlier_results_alone(body, monkeypatch):
    model = gx.load(loop_of(BODIES[body]))
    calls = [{"n": n, "x": noise(n + 2, m, seed=n), "row": noise(1, m)} for n, m in [(5, 40), (1, 40), (30, 64)]]
    results = [model.run(feeds) for feeds in calls]
    monkeypatch.setattr(Trips, "_choose", Trips._interpret)
    interpreted = gx.load(loop_of(BODIES[body]))
    for feeds, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(feeds["x"], noise(*feeds["x"].shape, seed=feeds["n"]))
        np.testing.assert_equal(result, interpreted.run(feeds))


@pytest.mark.parametrize(("body", "count"), [("append", 2), ("write", 2), ("write, then read", 0)])
def test_which_values_may_be_updated_in_place(body, count):
    recording = Recording(gx.load(loop_of(BODIES[body])), {"n": 1, "x": noise(9, 40), "row": noise(1, 40)})
    recording.run()
    assert sum(len(segment.plan.updates) for segment in recording.segments) == count


def test_bags_of_every_length(natively):
    text = """(int64[N] ids, int64[B] offsets, int64 n) => (float[?, 8] y) {
        y = Loop<body = body (int64 i, bool on) => (bool still, float[8] sum) {
            still = Cast<to=9>(yes) j = Unsqueeze(i, zero) k = Add(j, one)
            start = Gather(offsets, j) end = Gather(offsets, k) bag = Slice(ids, start, end)
            rows = Gather(table, bag) sum = ReduceSum<keepdims=0>(rows, zero)
        }>(n, yes) }"""
    offsets = np.cumsum([0, 1, 0, 5, 1, 700, 0, 2, 1, 30])
    ids = np.arange(offsets[-1]) % 20
    file = parse(text, table=noise(20, 8).round(), **CONSTANTS)
    assert_like_onnxruntime(file, {"ids": ids, "offsets": offsets, "n": np.array(9)})
    model = gx.load(file)
    with pytest.raises(gx.Error, match=r"\(Loop\).*'rows' \(Gather\): index 20 is out of range"):
        model.run({"ids": np.arange(offsets[-1]), "offsets": offsets, "n": 9})
    assert model.run({"ids": ids, "offsets": offsets, "n": 9})["y"].shape == (9, 8)


WHILE = """(float step, float[N] x) => (float y, float[?, N] stack) {
    y, stack = Loop<body = body (int64 i, bool on, float a) => (bool still, float p, float[N] s) {
        p = Add(a, step) still = Less(p, limit) s = Mul(x, p)
    }>(, yes, step) }"""


@pytest.mark.parametrize("length", [0, 3, 5000])
def test_stacks_grow_until_the_condition_fails(natively, length):
    y, stack = gx.load(parse(WHILE, **CONSTANTS)).run({"step": 1.0, "x": noise(length)}).values()
    assert y == 50
    np.testing.assert_array_equal(stack, np.arange(2, 51, dtype=np.float32)[:, None] * noise(length), strict=True)


def test_ctrl_c_stops_an_endless_loop(natively, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = gx.load(parse(WHILE, **CONSTANTS))
    model.run({"step": 1.0, "x": noise(0)})
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"step": 0.0, "x": noise(0)})
    assert model.run({"step": 1.0, "x": noise(0)})["y"] == 50


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("p = Concat<axis=0>(a, row) q = Neg(b) s = Neg(p)", r"\(3, 4\) on the first trip, but .*\(4, 4\) on trip 1"),
        ("p = Concat<axis=0>(a, row) q = Add(a, b) s = Neg(b)", r"'q' \(Add\)"),
        ("t = Neg(a) p = Cast<to=7>(t) q = Neg(b) s = Neg(b)", "expected float32"),
    ],
)
def test_a_later_trip_that_does_not_fit(natively, body, message):
    with pytest.raises(gx.Error, match=rf"'y' \(Loop\).*{message}"):
        gx.load(loop_of(body)).run({"n": 3, "x": noise(2, 4), "row": noise(1, 4)})


@pytest.mark.parametrize(
    "options", ["", "scan_input_axes=[1, 0], scan_input_directions=[1, 0], scan_output_axes=[1, 0],"]
)
def test_a_scan_that_carries_its_slices(natively, options):
    text = f"""(float[N] h, float[N, N] x, float[N] w) => (float[N] y, float[N] last, float[N, N] all, float[N] z) {{
        y, last, all, z = Scan<num_scan_inputs=2, {options}
            body = body (float[N] a, float[N] b, float[N] v, float k) => (float[N] p, float[N] q, s, t) {{
                m = Mul(a, k) p = Add(m, b) q = Identity(v) s = Sub(p, v) t = Identity(k)
            }}>(h, h, x, w) }}"""
    assert_like_onnxruntime(parse(text), {"h": noise(6), "x": noise(6, 6), "w": noise(6, seed=1)})
    with pytest.raises(gx.Error, match=r"\(Scan\): expected scan inputs of one length, got \[5, 6\]"):
        gx.load(parse(text)).run({"h": noise(6), "x": noise(6, 6), "w": noise(5)})
