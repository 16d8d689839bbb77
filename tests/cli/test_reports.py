import importlib.util
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from graphexec._kernels import TIER
from graphexec.diagnostics import Peak
from tests.small_models import HOSTILE, WEIGHTS, layer, save, single


@pytest.fixture(autouse=True)
def known_peak(monkeypatch):
    monkeypatch.setattr("graphexec.diagnostics.measure_peak", lambda *settings: Peak(1e11, 1e10))


def test_inspect_shows_the_ends_the_contents_and_the_plan(command):
    text, result = command("inspect", "layer.onnx").out, command("inspect", "layer.onnx", "--json").json
    for words in ("[batch, 3]", "15 parameters", "1 MatMul, 1 Relu", "MatMul+maximum", "Every step is a native kernel"):
        assert words in text
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 3]}]
    assert [node["name"] for node in result["plans"][0]["steps"][0]["nodes"]] == ["project", "rectify"]


def test_inspect_goes_on_when_guessed_sizes_do_not_fit(command):
    single("pool.onnx", "MaxPool", {"x": [1, 1, "width"]}, {"y": [1, 1, "out"]}, kernel_shape=[500])
    outcome = command("inspect", "pool.onnx", "--json")
    assert (outcome.status, outcome.json["plans"], outcome.json["operations"]) == (0, [], {"MaxPool": 1})
    assert "--shape" in outcome.err


@pytest.mark.parametrize("arguments", ["inspect --steps", "profile --seconds 0"])
def test_names_stay_text_in_the_terminal(command, arguments):
    layer("hostile.onnx", name=HOSTILE)
    assert r"[bold]\x1b[31m\n&" in command(*arguments.split(), "hostile.onnx").out


def test_names_are_spelled_out_on_an_ascii_terminal(command, monkeypatch):
    layer("accents.onnx", name="tête")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("profile", "accents.onnx", "--seconds", "0").status == 0
    assert rb"t\xeate (MatMul), rectify (Relu)" in sys.stdout.buffer.getvalue()


def test_inspect_writes_a_page(command):
    assert command("inspect", "layer.onnx", "--html", "page.html").status == 0
    assert "MatMul+maximum" in Path("page.html").read_text()


def test_profile_counts_the_work_and_writes_a_trace(command):
    result = command(
        "profile", "layer.onnx", "--shape", "batch=7", "--seconds", "0", "--trace", "t.json", "--json"
    ).json
    (event,) = json.loads(Path("t.json").read_text())["traceEvents"]
    assert result["by_node"][0]["flops"] == event["args"]["flops"] == 2 * 7 * 3 * 5
    assert result["peak"] == {"flops_per_second": 1e11, "bytes_per_second": 1e10}


def test_bench_races_a_peer(command):
    pytest.importorskip("onnxruntime")
    outcome = command("bench", "layer.onnx", "--against", "onnxruntime", "--seconds", "0.01")
    assert outcome.status == 0
    assert "the speed of onnxruntime; their results differ by" in outcome.out


def test_bench_gives_each_engine_the_cache(command):
    arguments = ("bench", "layer.onnx", "--cache", "cache", "--seconds", "0.01")
    assert command(*arguments, "--against", "precision=fast").status == 0
    assert len(list(Path("cache").glob("*.plan"))) == 2


def test_a_missing_peer_is_named(command, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "openvino" else find(name))
    outcome = command("bench", "layer.onnx", "--against", "openvino", "--seconds", "0.01", "--json")
    assert (outcome.status, list(outcome.json["timings"])) == (4, ["graphexec"])
    assert "openvino is not installed" in outcome.err


@pytest.mark.parametrize("engine", ["tensorflow", "speed=high", "onnxruntime,precision=fast"])
def test_an_unknown_engine_is_refused(command, engine):
    outcome = command("compare", "layer.onnx", "--against", engine)
    assert outcome.status == 2
    assert engine in outcome.err


def test_compare_agrees_across_threads(command):
    outcome = command("compare", "layer.onnx", "--against", "threads=1", "--tolerance", "0")
    assert outcome.status == 0
    assert "All outputs agree" in outcome.out


def test_compare_takes_a_second_model(command):
    nodes = [helper.make_node("MatMul", ["input", "w"], ["h"]), helper.make_node("Relu", ["h"], ["output"])]
    ends = {"input": ("float64", ["n", 3])}, {"output": ("float64", ["n", 5])}
    save("exact.onnx", nodes, *ends, w=WEIGHTS.astype(float))
    save("rounded.onnx", nodes, *ends, w=np.round(WEIGHTS.astype(float), 1))
    assert command("compare", "layer.onnx", "exact.onnx").status == 0
    outcome = command("compare", "layer.onnx", "rounded.onnx", "--json")
    assert (outcome.status, outcome.json["divergence"]["node"]) == (1, "project")


def test_devices_names_the_instruction_set(command):
    assert TIER.name in command("devices").out
    assert command("devices", "--json").json["isa"] == TIER.name
