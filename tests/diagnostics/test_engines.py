import os
import sys

import numpy as np
import pytest
from onnx import helper

import graphexec as gx
from graphexec.diagnostics import Engine, bench, compare
from graphexec.support.distance import distance
from tests.small_models import layer, rows, save


def load_faulty(model, threads, outputs=None):
    """An engine whose "v17" is wrong."""
    loaded = gx.load(model.with_name("faulty.onnx"))
    return lambda feeds: loaded.run(feeds, outputs)


def ladder(path, fault):
    nodes = [helper.make_node("Sin", ["x"], ["side"])]
    for index in range(1, 40):
        op, inputs = ("Add", ["side"]) if index % 2 == 0 else ("Abs" if index == fault else "Neg", [])
        nodes.append(helper.make_node(op, [f"v{index - 1}" if index > 1 else "x", *inputs], [f"v{index}"], f"n{index}"))
    return save(path, nodes, {"x": ["batch", 3]}, {"v39": ["batch", 3]})


def test_compare_finds_the_value_where_engines_part(tmp_path):
    pytest.importorskip("onnxruntime")
    ladder(tmp_path / "faulty.onnx", 17)
    faulty = Engine("faulty", "tests.diagnostics.test_engines.load_faulty", {})
    found = compare(ladder(tmp_path / "sound.onnx", None), {"x": rows(9)}, faulty, "onnxruntime").divergence
    assert (found.value, found.node, found.op) == ("v17", "n17", "Neg")


def test_bench_outlives_engines_that_fail_or_die(tmp_path):
    (tmp_path / "engines.py").write_text(
        "import os, sys\n"
        "def dies(model, threads): os._exit(7)\n"
        "def imports(model, threads): raise ValueError(sorted({'graphexec', 'networkx'} & sys.modules.keys()))\n"
    )
    engines = [*(Engine(name, f"engines.{name}", {}) for name in ("dies", "imports")), "graphexec"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [os.fspath(tmp_path), *sys.path])
        result = bench(layer(tmp_path / "layer.onnx"), {"x": rows(2)}, engines, rounds=2, turn_seconds=0)
    assert result.failures == {"dies": "dies failed: its process ended with status 7", "imports": "imports failed: []"}
    assert (result.timings["graphexec"].runs, result.timings["graphexec"].difference) == (2, 0)


@pytest.mark.parametrize(
    ("actual", "expected", "far"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan, 1], [0, 1], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([1, 1], [[1, 1]], np.inf),
        ([0.5], [0], 0.5),
        (np.uint8([1]), np.uint8([2]), 0.5),
        ([], [], 0),
        (["a"], ["b"], np.inf),
    ],
)
def test_distance(actual, expected, far):
    assert distance(np.array(actual), np.array(expected)) == far
