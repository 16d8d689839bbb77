"""Seeded random programs on vectors, full of cuts, branches and loops, against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest

import graphexec as gx
from tests.onnx.models import ints, parse

CONSTANTS = {
    "nought": np.float32(0),
    "start": ints(0),
    "stop": ints(9),
    "three": ints(3),
    "second": np.int64(1),
    "twice": np.int64(2),
    "yes": np.array(True),
    "w": np.float32([1, -2, 3]),
}
# Each computes $v from $a and $b
STATEMENTS = [
    "$v = Identity($a)",
    "$v = Identity(w)",
    "$v = Neg($b)",
    "$v_s = ReduceSum($a) $v_t = Sign($v_s) $v = Add($b, $v_t)",
    "$v_k = Greater($b, nought) $v = Compress($b, $v_k)",
    "$v_c = Concat<axis=0>($a, $b) $v = Slice($v_c, start, stop)",
    "$v_s = ReduceSum($a) $v_i = Cast<to=7>($v_s) $v = Slice($b, $v_i, stop)",
    "$v_s = Shape($a) $v = ConstantOfShape<value=float[1] {2}>($v_s)",
    "$v_q = SequenceConstruct($a, $b) $v_r = Identity($v_q) $v = SequenceAt($v_r, second)",
]
CONDITIONS = ["$v_s = ReduceSum($a) $v_c = Greater($v_s, nought)", "$v_s = Shape($a) $v_c = Greater($v_s, three)"]


def statements(rng, visible, names, depth=0):
    """Some statements, and the values that they leave visible."""
    lines, visible = [], list(visible)
    for name in itertools.islice(names, rng.randint(1, 5)):
        line = nested(rng, name, visible, names, depth) if depth < 2 and rng.random() < 0.25 else rng.choice(STATEMENTS)
        lines.append(
            line.replace("$v", name).replace("$a", rng.choice(visible)).replace("$b", rng.choice(visible[-3:]))
        )
        visible.append(name)
    return " ".join(lines), visible


def nested(rng, name, visible, names, depth):
    if rng.random() < 0.6:
        bodies = [statements(rng, visible, names, depth + 1) for _ in range(2)]
        then, otherwise = (f"branch () => (float[?] {values[-1]}) {{ {text} }}" for text, values in bodies)
        return f"{rng.choice(CONDITIONS)} $v = If<then_branch = {then}, else_branch = {otherwise}>($v_c)"
    text, values = statements(rng, [*visible, f"{name}_x"], names, depth + 1)
    signature = f"(int64 $v_i, bool $v_on, float[?] $v_x) => (bool $v_still, float[?] {values[-1]})"
    body = f"body {signature} {{ $v_still = Identity($v_on) {text} }}"
    return f"$v_n = Size($a) $v_trips = Min($v_n, twice) $v = Loop<body = {body}>($v_trips, yes, $b)"


@pytest.mark.parametrize("seed", range(60))
def test_results_are_right_and_share_no_memory(seed):
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = random.Random(seed)
    text, values = statements(rng, ["x", "y"], (f"v{number}" for number in itertools.count()))
    outputs = ", ".join(f"float[?] {name}" for name in sorted({values[-1], rng.choice(values[2:])}))
    proto = parse(f"(float[N] x, float[M] y) => ({outputs}) {{ {text} }}", **CONSTANTS)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # else it loses some outputs
    model, session = gx.load(proto), onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for _ in range(4):
        feeds = {name: np.float32([rng.randint(-3, 3) for _ in range(rng.randint(0, 6))]) for name in "xy"}
        results = list(model.run(feeds).values())
        for got, expected in zip(results, session.run(None, feeds), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
            got[...] = 99  # which no later run may see
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([*results, *feeds.values()], 2))
