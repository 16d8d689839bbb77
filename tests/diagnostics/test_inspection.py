import gc
import itertools
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
from onnx import helper

import graphexec as gx
from graphexec.diagnostics import inspect, measure_peak, page, profile
from tests.small_models import HOSTILE, WEIGHTS, layer, rows, save, single


def two_layers():
    graph = gx.Graph()
    hidden = graph.input("x", ("batch", 3)) @ WEIGHTS
    graph.output("y", gx.relu(hidden) @ WEIGHTS.T)
    graph.output("z", gx.softmax(hidden))
    return gx.compile(graph)


def test_a_plan_has_the_sizes_of_its_own_inputs():
    model = two_layers()
    model.run({"x": rows(4)})
    (plan,) = inspect(model, {"x": rows(64)}).plans
    assert {step.shape[0] for step in plan.steps} == {64}
    assert plan.arena_bytes >= plan.live_bytes >= 64 * 5 * 4


def test_a_declined_fusion_has_its_reason():
    (plan,) = inspect(two_layers(), {"x": rows(4)}).plans
    assert [step.unfused for step in plan.steps if step.unfused] == ["the result of MatMul is needed elsewhere too"]


def test_a_step_names_every_node_that_was_merged_into_it(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"], "dense"),
        helper.make_node("Sigmoid", ["h"], ["gate"], "gate"),
        helper.make_node("Mul", ["h", "gate"], ["y"], "gated"),
    ]
    model = gx.load(save(tmp_path / "silu.onnx", nodes, {"x": [2, 3]}, {"y": [2, 3]}, w=rows(3)))
    (cost,) = profile(model, {"x": rows(2)}, seconds=0).by_node
    assert cost.name == "dense (MatMul), gate (Sigmoid), gated (Mul)"


def test_a_step_in_numpy_is_marked(tmp_path):
    square = ("int16", [2, 2])
    model = gx.load(single(tmp_path / "shorts.onnx", "MatMul", {"a": square, "b": square}, {"y": square}))
    (plan,) = inspect(model, {"a": np.eye(2, dtype=np.int16), "b": np.eye(2, dtype=np.int16)}).plans
    assert [step.nodes[0].op for step in plan.steps if not step.native] == ["MatMul"]


def test_the_views_of_a_profile_add_up():
    result = profile(two_layers(), {"x": rows(8)}, seconds=0)
    for costs in (result.by_step, result.by_node, result.by_kernel):
        assert sum(cost.flops for cost in costs) == 2 * (2 * 8 * 3 * 5)
        assert np.isclose(sum(cost.seconds for cost in costs), result.seconds)
    events = result.trace()["traceEvents"]
    assert len(events) == len(result.steps)
    assert all(np.isclose(a["ts"] + a["dur"], b["ts"]) for a, b in itertools.pairwise(events))


def test_convolutions_count_in_full_however_they_are_nested():
    graph, rng = gx.Graph(), np.random.default_rng(0)
    wide = gx.conv2d(graph.input("x", (1, 16, 112, 112)), rng.random((96, 16, 1, 1), np.float32))
    graph.output("y", gx.conv2d(gx.relu(wide), rng.random((96, 1, 3, 3), np.float32), padding=1, groups=96))
    result = profile(gx.compile(graph), {"x": np.ones((1, 16, 112, 112), np.float32)}, seconds=0)
    assert np.isclose(sum(cost.flops for cost in result.by_step), 2 * 112 * 112 * 96 * (16 + 9))


def test_a_loop_is_counted_on_every_trip(tmp_path):
    def untyped(*names):
        return list(map(helper.make_empty_tensor_value_info, names))

    nodes = [helper.make_node("MatMul", ["state", "w"], ["next"], "turn"), helper.make_node("Identity", ["go"], ["on"])]
    body = helper.make_graph(nodes, "body", untyped("trip", "go", "state"), untyped("on", "next"))
    loop = helper.make_node("Loop", ["trips", "", "x"], ["y"], body=body)
    model = gx.load(
        save(tmp_path / "loop.onnx", [loop], {"x": [2, 3], "trips": ("int64", [])}, {"y": [2, 3]}, w=rows(3))
    )
    feeds = {"x": rows(2), "trips": 7}
    assert inspect(model, feeds).between_plans["Loop"] == 1
    (turn,) = [cost for cost in profile(model, feeds, seconds=0).by_node if cost.name == "turn (MatMul)"]
    assert (turn.calls, turn.flops) == (7, 7 * 2 * 2 * 3 * 3)


def test_the_peak_is_measured():
    assert all(0 < rate < np.inf for rate in vars(measure_peak(threads=1)).values())


def test_names_stay_text_on_the_page(tmp_path):
    nodes = [helper.make_node("Relu", [HOSTILE], [HOSTILE * 2], HOSTILE)]
    model = gx.load(save(tmp_path / "hostile.onnx", nodes, {HOSTILE: [HOSTILE, 3]}, {HOSTILE * 2: [HOSTILE, 3]}))
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), texts.append
    parser.feed(page(inspect(model, {HOSTILE: rows(2)}), HOSTILE))
    assert "script" not in tags
    assert r"<script>alert(1)</script>[bold]\x1b[31m\n&" in texts


def test_the_page_draws_both_graphs_after_the_plan_has_gone():
    inspection = inspect(two_layers(), {"x": rows(4)})
    gc.collect()
    before, after = re.findall(r"(?s)<svg.*?</svg>", page(inspection))[:2]
    assert "MatMul" in before and "MatMul" in after and "Softmax" in after


def test_a_file_is_counted_without_inputs(tmp_path):
    result = inspect(gx.load(layer(tmp_path / "layer.onnx")))
    assert (result.parameters, result.parameter_bytes, result.plans) == (15, 60, [])


def test_a_graph_draws_itself_with_no_box_on_another():
    graph = gx.Graph()
    x = y = graph.input(HOSTILE, ("batch", 3))
    for _ in range(500):
        y = gx.tanh(y) * gx.exp(y) + x
    graph.output("y", y)
    boxes = ElementTree.fromstring(graph._repr_svg_()).findall("{*}g")
    assert len({box.get("transform") for box in boxes}) == len(boxes) == 2002
