import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

from tests.small_models import layer, layer_result, rows, save, single

X = np.array([[1, -2, 3], [4, 5, -6]])


def lookup():
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"], "embed")]
    save("lookup.onnx", nodes, {"ids": ("int32", ["batch"])}, {"y": ["batch", 3]}, table=rows(4))


@pytest.mark.parametrize(
    "source",
    [
        *["named.npz", "x=named.npz", "unnamed.npz", "x.npy", "x=x.npy", "fortran.npy", "swapped.npy"],
        *["x.json", "windows.JSON", "-", json.dumps({"x": X.tolist()}), f"x={X.tolist()}", str(X.tolist())],
    ],
)
def test_each_form_of_input_gives_the_same_file(command, monkeypatch, source):
    text = json.dumps({"x": X.tolist()}, indent=1)
    np.savez_compressed("named.npz", x=X.astype(np.float64))
    np.savez("unnamed.npz", X)
    for name, array in {"x": X, "fortran": np.asfortranarray(X, "f4"), "swapped": X.astype(">f4")}.items():
        np.save(name, array)
    Path("x.json").write_text(text)
    Path("windows.JSON").write_text(text, "utf-16", newline="\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert command("run", "layer.onnx", "--input", source, "--output", "out.npz").status == 0
    assert_allclose(np.load("out.npz")["y"], layer_result(X), atol=1e-5)


def test_json_holds_the_values_and_stays_valid(command):
    single("log.onnx", "Log", {"x": [3]}, {"y": [3]})
    assert command("run", "log.onnx", "-i", "[1, 0, -1]", "--json").json["outputs"]["y"]["values"] == [
        *(0, "-Infinity", "NaN")
    ]


def test_an_inner_value_is_fetched_by_name(command):
    outputs = command("run", "layer.onnx", "-i", str(X.tolist()), "--fetch", "h", "--json").json["outputs"]
    assert list(outputs) == ["h"]
    assert outputs["h"]["min"] < 0


def test_random_inputs_follow_the_seed_and_share_named_sizes(command):
    single("add.onnx", "Add", {"a": ["n", 2], "b": ["n", 2]}, {"y": ["n", 2]})
    first, same, other = (
        command("run", "add.onnx", "--shape", shape, "--seed", seed, "--json").json["outputs"]["y"]
        for shape, seed in (("a=7x2", "1"), ("n=7", "1"), ("b=7,2", "2"))
    )
    assert first == same != other
    assert first["shape"] == other["shape"] == [7, 2]


@pytest.mark.parametrize(
    ("batch", "count", "options", "batch_size"),
    [
        ("batch", 12000, [], 5461),
        ("batch", 10, ["--batch-size", "4"], 4),
        ("batch", 0, ["--batch-size", "4"], 4),
        (1, 10, [], 1),
        (4, 10, ["--batch-size", "4"], 4),
    ],
)
def test_batches_keep_every_row(command, batch, count, options, batch_size):
    layer("model.onnx", batch)
    np.save("x.npy", rows(count))
    assert (
        command("run", "model.onnx", "-i", "x.npy", "-o", "out.npz", "--json", *options).json["batch_size"]
        == batch_size
    )
    assert_allclose(np.load("out.npz")["y"], layer_result(rows(count)), atol=1e-5)


def test_rows_that_affect_each_other_are_run_whole(command):
    single("softmax.onnx", "Softmax", {"x": ["batch", 3]}, {"y": ["batch", 3]}, axis=0)
    assert command("run", "softmax.onnx", "--shape", "batch=12000", "-o", "out.npz").status == 0
    assert_allclose(np.load("out.npz")["y"].sum(0), 1, rtol=1e-4)


def test_an_input_that_is_run_whole_says_why(command):
    nodes = [helper.make_node("ReduceMean", ["x", "axes"], ["mean"]), helper.make_node("Sub", ["x", "mean"], ["y"])]
    save("centre.onnx", nodes, {"x": ["batch", 3]}, {"y": ["batch", 3]}, axes=np.array([0]))
    assert "node 'mean' (ReduceMean) may mix rows" in command("run", "centre.onnx", "--shape", "batch=12000").err


@pytest.mark.parametrize("options", [[], ["--batch-size", "2"]])
def test_a_later_batch_may_hold_a_longer_label(command, options):
    labels = np.array(["ok", "fraud"], object)
    nodes = [helper.make_node("Gather", ["labels", "ids"], ["y"])]
    save("labels.onnx", nodes, {"ids": ("int64", ["n"])}, {"y": (object, ["n"])}, labels=labels)
    assert command("run", "labels.onnx", "-i", "[0, 0, 1, 0, 0]", "-o", "out.npz", *options).status == 0
    assert np.load("out.npz")["y"].tolist() == ["ok", "ok", "fraud", "ok", "ok"]


@pytest.mark.parametrize(
    ("name", "read"), [("out.npy", np.load), ("out.JSON", lambda name: json.loads(Path(name).read_text())["y"])]
)
def test_the_output_has_the_format_of_its_name(command, name, read):
    assert command("run", "layer.onnx", "-i", str(X.tolist()), "-o", name).status == 0
    assert_allclose(read(name), layer_result(X), atol=1e-5)


@pytest.mark.parametrize("option", ["run --output", "inspect --html", "profile --trace"])
@pytest.mark.parametrize("target", ["weights", pytest.param("link", marks=pytest.mark.posix), "a=b.npy"])
def test_nothing_that_is_read_is_overwritten(command, option, target):
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load("layer.onnx"), "model.onnx", **external)
    if target == "link":
        os.symlink("weights", "link")
    np.save("a=b.npy", X)
    before = Path(target).read_bytes()
    name, flag = option.split()
    assert command(name, "model.onnx", "-i", "x=a=b.npy", flag, target).status == 2
    assert Path(target).read_bytes() == before


def test_a_folder_stands_for_its_one_model(command):
    assert command("run", ".").status == 0
    os.mkdir("onnx")
    assert "holds no .onnx file" in command("run", "onnx").err
    layer("onnx/other.onnx")
    assert f"layer.onnx, {Path('onnx/other.onnx')}" in command("run", ".").err


def test_a_guess_that_does_not_fit_is_replaced(command):
    nodes = [helper.make_node("Gather", ["table", "position_ids"], ["y"])]
    save("short.onnx", nodes, {"position_ids": ("int64", ["batch", "seq"])}, {"y": ["batch", "seq", 3]}, table=rows(77))
    outcome = command("run", "short.onnx", "--json")
    assert outcome.json["outputs"]["y"]["values"] == [rows(77)[:64].tolist()]
    assert "batch=1, seq=64" in outcome.err


def test_any_name_and_narrow_floats_reach_the_file(command):
    import ml_dtypes

    single("cast.onnx", "Cast", {"x": [2]}, {"file": (ml_dtypes.bfloat16, [2])}, to=16)
    assert command("run", "cast.onnx", "-i", "[1.5, -2]", "-o", "out.npz").status == 0
    assert_array_equal(np.load("out.npz")["file"], np.float32([1.5, -2]), strict=True)


def test_a_failure_in_a_late_batch_leaves_the_old_file(command):
    lookup()
    Path("out.npz").write_text("old")
    before = sorted(os.listdir())
    outcome = command("run", "lookup.onnx", "-i", "[0, 1, 2, 3, 9]", "--batch-size", "2", "-o", "out.npz")
    assert (outcome.status, Path("out.npz").read_text(), sorted(os.listdir())) == (2, "old", before)
    assert "embed" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("nowhere.onnx", 4, "nowhere.onnx"),
        ("text.npz", 3, "not an ONNX model"),
        ("unknown.onnx", 3, "Frobnicate"),
        ("layer.onnx -i nowhere.npz", 4, "nowhere.npz"),
        ("layer.onnx -i text.npz", 2, "cannot read text.npz"),
        ("layer.onnx -i pickled.npy", 2, "cannot read pickled.npy"),
        ("layer.onnx -i x.csv", 2, ".npz, .npy or .json"),
        ("layer.onnx -i [1,2,]", 2, "not valid JSON"),
        ("layer.onnx -i {}", 2, 'input "x" is missing'),
        ("layer.onnx -i z=[1]", 2, 'no input "z"'),
        ("layer.onnx -i x=[[1,2]]", 2, "got shape (1, 2)"),
        ("layer.onnx -i x=[[1,2,3],[4]]", 2, "not all of one length"),
        ("layer.onnx -i x=[[1,null,3]]", 2, "null"),
        ('layer.onnx -i x=[["1","2","3"]]', 2, "found text"),
        ("layer.onnx -i x=[[1e39,0,0]]", 2, "1e+39 does not fit float32"),
        ('layer.onnx -i {"x":1,"x":2}', 2, "given twice"),
        ("lookup.onnx -i [0.5]", 2, "0.5 does not fit int32"),
        ("lookup.onnx -i [4294967296]", 2, "4294967296 does not fit int32"),
        ("layer.onnx --shape x=2*3", 2, "NAME=SIZES"),
        ("layer.onnx --shape length=2", 2, '"batch"'),
        ("layer.onnx --shape batch=999999999999999999", 2, "too large"),
        ("layer.onnx --shape batch=9 --fetch w --batch-size 2", 2, "cannot be made in batches"),
        ("layer.onnx -o nowhere/out.npz", 4, f"cannot write {Path('nowhere/out.npz')}"),
        ("layer.onnx -o .", 4, "not a regular file"),
        ("layer.onnx -o layer.onnx", 2, "not overwritten"),
        ("layer.onnx -o out.csv", 2, ".npz, .npy or .json"),
        ("layer.onnx --fetch h --fetch y -o out.npy", 2, "holds one array"),
    ],
)
def test_a_fault_is_named_in_one_line(command, arguments, status, words):
    lookup()
    single("unknown.onnx", "Frobnicate", {"x": [1]}, {"y": [1]})
    Path("text.npz").write_text("hello")
    np.save("pickled.npy", np.array([{}]))
    outcome = command("run", *arguments.split())
    (message,) = [line for line in outcome.err.splitlines() if not line.startswith("random inputs")]
    assert (outcome.status, outcome.out) == (status, "")
    assert words in message


def test_the_checkout_script_runs_a_model(command):
    script = Path(__file__).parents[2] / "tools/run_model.py"
    subprocess.run(
        [sys.executable, script, "layer.onnx", "--input", str(X.tolist()), "--output", "out.npz"], check=True
    )
    assert_allclose(np.load("out.npz")["y"], layer_result(X), atol=1e-5)
