import json
import sys
from xml.etree import ElementTree

import pytest
from onnx import helper

from graphexec.diagnostics.benchmark import Benchmark, Timing
from tests.small_models import save
from tools import race, race_report
from tools.zoo import files
from tools.zoo.workloads import WORKLOADS


def timing(seconds, difference=0.0):
    return Timing(1, seconds, seconds, seconds, 1 / seconds, 1.0, 2**20, difference)


@pytest.mark.parametrize(
    ("workload", "difference", "speedup"),
    [("resnet50", 2e-5, 1.5), ("resnet50", 3e-5, None), ("resnet50_int8", 0.12, 1.5), ("resnet50_int8", 0.13, None)],
)
def test_only_a_right_result_has_a_speedup_and_it_is_over_the_fastest_peer(workload, difference, speedup):
    peers = {"onnxruntime": timing(4, 0.1), "openvino": timing(3), "openvino_bf16": timing(1)}
    result = Benchmark({"graphexec": timing(2, difference), **peers}, {})
    assert race.verdict(WORKLOADS[workload], result, "float32")["speedup"] == speedup


def test_a_race_becomes_a_table_and_a_chart(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "CACHE", tmp_path)
    save("tiny_mlp.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 32]}, {"y": [1, 32]})
    monkeypatch.setattr(
        sys, "argv", ["race", "tiny_mlp", "--peers", "onnxruntime", "--rounds", "1", "--json", "race.json"]
    )
    assert race.main() == 0
    speedup = json.loads((tmp_path / "race.json").read_text())["workloads"]["tiny_mlp"]["speedup"]
    monkeypatch.setattr(sys, "argv", ["race_report", "race.json", "--svg", "race.svg"])
    race_report.main()
    assert f"| **{speedup:.2f}** |" in capsys.readouterr().out
    assert f"{speedup:.2f}" in ElementTree.parse("race.svg").getroot().itertext()
