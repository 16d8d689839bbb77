import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from onnx import helper

from graphexec.diagnostics.benchmark import Benchmark, Timing
from tests.small_models import save
from tools import race, race_report, scaling
from tools.zoo import files


def timing(seconds, difference=0.0):
    return Timing(1, seconds, seconds, seconds, 1 / seconds, 1.0, 2**20, difference)


@pytest.mark.parametrize(
    ("quantised_limit", "difference", "speedup"),
    [(None, 2e-5, 1.5), (None, 3e-5, None), (0.125, 0.12, 1.5), (0.125, 0.13, None)],
)
def test_only_a_right_result_has_a_speedup_and_it_is_over_the_fastest_peer(quantised_limit, difference, speedup):
    peers = {"onnxruntime": timing(4, 0.1), "openvino": timing(3), "openvino_bf16": timing(1)}
    result = Benchmark({"graphexec": timing(2, difference), **peers}, {})
    assert race.verdict(race.Course("model.onnx", {}, [], quantised_limit), result, "float32")["speedup"] == speedup


@pytest.fixture
def tiny_zoo(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "CACHE", tmp_path)
    save("tiny_mlp.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 32]}, {"y": [1, 32]})


def test_a_race_becomes_a_table_and_a_chart(tiny_zoo, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["race", "tiny_mlp", "--peers", "onnxruntime", "--rounds", "1", "--json", "race.json"]
    )
    assert race.main() == 0
    speedup = json.loads(Path("race.json").read_text())["workloads"]["tiny_mlp"]["speedup"]
    monkeypatch.setattr(sys, "argv", ["race_report", "race.json", "--svg", "race.svg"])
    race_report.main()
    assert f"| **{speedup:.2f}** |" in capsys.readouterr().out
    assert f"{speedup:.2f}" in ElementTree.parse("race.svg").getroot().itertext()


def test_scaling_has_a_column_for_each_count_and_a_line_for_each_engine(tiny_zoo, monkeypatch, capsys):
    options = ["--threads", "1", "2", "--peers", "onnxruntime", "--rounds", "1", "--svg", "curve.svg"]
    monkeypatch.setattr(sys, "argv", ["scaling", "tiny_mlp", *options])
    scaling.main()
    header, _, row, mean = capsys.readouterr().out.splitlines()[:4]
    assert header.startswith("| workload | 1 | 2 | `fast`, 1 | `fast`, 2 |")
    assert [f"**{cell}**" for cell in row.split(" | ")[1:5]] == mean.split(" | ")[1:5]
    assert len(ElementTree.parse("curve.svg").findall("{*}polyline")) == 3
