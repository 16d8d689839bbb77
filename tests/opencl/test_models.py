"""Whole models on the device: sizes that vary, arrays that stay, steps on the host, and errors."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphexec as gx
from graphexec import diagnostics
from graphexec.errors import ArgumentError, DeviceError, DTypeError, OutOfMemoryError, OutOfRangeError
from graphexec.opencl import DeviceArray, devices, launches, to_device
from graphexec.opencl.engine import Engine, TensorCores, engine_named
from graphexec.ops import scatter
from graphexec.ops.attention import Attention
from tests import small_models
from tests.kernels.harness import check, implementations, normal, relative_error, run, whole_numbers

pytestmark = pytest.mark.usefixtures("on_opencl")


def compiled(function, device="opencl", **inputs):
    graph = gx.Graph()
    results = function(*(graph.input(name, *type_) for name, type_ in inputs.items()))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{index}", result)
    return gx.compile(graph, device)


def decoder(token, cache):
    x = gx.layer_norm(gx.take(normal(0, 11, 32), token, 0), (32,))
    q, new = (gx.reshape(gx.gelu(x @ normal(seed, 32, 32) / 6), (1, 2, 1, 16)) for seed in (1, 2))
    cache = gx.concatenate([cache, new], 2)
    return gx.argmax(gx.reshape(Attention(0.25)(q, cache, cache), (1, 32)) @ normal(3, 32, 11), -1), cache


def test_a_cache_stays_on_the_device_and_growing_compiles_nothing():
    types = {"token": ((1,), "int64"), "cache": ((1, 2, "past", 16), "float32")}
    cpu, device = (compiled(decoder, name, **types) for name in ("cpu", "opencl"))
    expected = {"token": np.array([3]), "cache": normal(4, 1, 2, 30, 16)}
    actual = expected | {"cache": to_device(expected["cache"])}
    for _ in range(6):
        expected, actual = (
            dict(zip(types, m.run(x).values(), strict=True)) for m, x in [(cpu, expected), (device, actual)]
        )
    assert type(actual["cache"]) is DeviceArray
    assert np.asarray(actual["token"]) == expected["token"]
    assert relative_error(np.asarray(actual["cache"]), expected["cache"]) < 2e-6
    assert len(device.runner().programs) == 1


def test_a_file_at_any_batch_from_many_threads_with_its_names_kept_out_of_the_source(tmp_path):
    model = gx.load(small_models.layer(tmp_path / "m.onnx", small_models.HOSTILE, small_models.HOSTILE), "opencl")
    batches = [small_models.rows(count) for count in (3, 0, 1, 700, 4, 3)]
    with ThreadPoolExecutor(3) as pool:
        for x, result in zip(batches, pool.map(model.run, [{"x": x} for x in batches]), strict=True):
            np.testing.assert_allclose(result["y"], small_models.layer_result(x), atol=1e-5)
    sources = [source.text for program in model.runner().programs for source in program.plan.code]
    assert sources
    assert not any("script" in text.replace("descriptor", "") for text in sources)


def test_a_deep_product_is_split_and_gives_the_same_bits_each_time(monkeypatch):
    monkeypatch.setattr(engine_named("opencl"), "units", 132)
    a, w, function = normal(0, 5, 3000), normal(1, 3000, 24), lambda a, w: gx.relu(a @ w + 1)
    monkeypatch.setattr(Engine, "has_clusters", False)
    assert implementations(function, a, w)[-1] == "split-K reduce"
    check(function, a, w, tolerance=2e-6)
    np.testing.assert_array_equal(run(function, a, w), run(function, a, w))
    x, filters = whole_numbers(0, 1, 256, 3, 3), whole_numbers(1, 8, 128, 3, 3)
    check(lambda x: gx.conv2d(x, filters, padding=1, groups=2), x)


def test_indices_of_64_bits(monkeypatch):
    monkeypatch.setattr(launches, "_LARGEST_SHORT_INDEX", 0)
    check(lambda x: gx.softmax(x.T @ x) + gx.sum(x, 0), normal(0, 9, 12) / 3, tolerance=2e-6)


def test_a_transfer_of_many_chunks():
    array = np.arange(1_700_001)[::-1]
    np.testing.assert_array_equal(np.asarray(to_device(array)), array)


def test_an_op_without_a_kernel_runs_on_the_host_and_the_profile_has_every_step():
    model = compiled(lambda x: gx.sort(x * 2) + 1, x=(("n",), "float32"))
    for count in (5, 9):
        np.testing.assert_array_equal(model.run({"x": normal(0, count)})["y0"], np.sort(normal(0, count) * 2) + 1)
    assert [step.kernel for step in model.runner().programs[0].plan.steps] == ["map", "numpy", "map"]
    times = np.zeros(3, np.int64)
    model.runner().execute([normal(0, 9)], times=times)
    assert (times > 0).all()
    assert "numpy" in repr(diagnostics.inspect(model, {"x": normal(0, 9)}))


@pytest.mark.parametrize(
    "function", [lambda x, i: scatter.gather(x, 1, i), scatter.gather_nd, lambda x, i: gx.take(x, i, 1)]
)
def test_a_bad_index_is_reported_and_then_forgotten(function):
    x = normal(0, 4, 5)
    for index in (5, -(2**63)):
        with pytest.raises(OutOfRangeError, match=f"index {index} is out of range for an axis of size 5"):
            run(function, x, np.array([[0, index]]))
    check(function, x, np.array([[0, -1], [3, 2]]))


def test_a_model_outlives_a_full_device_and_a_failed_build(monkeypatch):
    model, x = compiled(lambda x: x[:, None] - x, x=(("n",), "float32")), normal(0, 3)
    with monkeypatch.context() as patch:
        patch.setattr(launches, "template", lambda name: "not OpenCL")
        with pytest.raises(DeviceError, match="BUILD_PROGRAM_FAILURE"):
            model.run({"x": x})
    with pytest.raises(OutOfMemoryError, match="limit"):
        model.run({"x": np.zeros(1 << 20, "f")})
    np.testing.assert_array_equal(model.run({"x": x})["y0"], x[:, None] - x)


def test_wrong_arguments():
    with pytest.raises(DeviceError, match='"opencl:0" is '):
        compiled(gx.relu, f"opencl:{len(devices())}", x=((3,), "float32"))
    with pytest.raises(ArgumentError, match="opencl:N"):
        compiled(gx.relu, "cuda", x=((3,), "float32"))
    with pytest.raises(DTypeError, match='input "x": expected float32, got float64'):
        compiled(gx.relu, x=((3,), "float32")).run({"x": to_device(np.zeros(3))})
    with pytest.raises(DTypeError, match="only numbers"):
        to_device(np.array(["text"], object))


@pytest.mark.parametrize(
    ("prelude", "advice"),
    [
        ("import sys; sys.modules['pyopencl'] = None", "pip install pyopencl"),
        ("import pyopencl; pyopencl.get_platforms = list", "driver"),
    ],
)
def test_what_is_missing_is_named(prelude, advice):
    code = f"{prelude}; import graphexec as gx; gx.jit(gx.relu, device='opencl')(__import__('numpy').ones(3))"
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "DeviceError" in last
    assert advice in last


def test_a_forked_child_is_refused(monkeypatch):
    array = to_device([1])
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match="spawn"):
        np.asarray(array)


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "depth"), [(9, 130, 200, 24), (1, 5, 132, 128), (1, 3, 7, 300), (1, 2, 2500, 40)]
)
def test_attention_of_many_rows_or_wide_heads(batch, queries, keys, depth):
    q, k, v = normal(0, batch, 8, queries, depth), normal(1, batch, 4, keys, depth), normal(2, batch, 4, keys, depth)
    check(Attention(depth**-0.5), q, k, v, normal(3, queries, keys), tolerance=4e-6)


def test_kernels_that_the_driver_rejects_give_way_to_older_ones(monkeypatch):
    engine, template = engine_named("opencl"), launches.template
    monkeypatch.setattr(engine, "tensor_cores", TensorCores.HOPPER)
    monkeypatch.setattr(launches, "template", lambda name: "not OpenCL" if "tensor" in name else template(name))
    a, w = whole_numbers(0, 9, 40), whole_numbers(1, 40, 24)
    with pytest.warns(RuntimeWarning, match="slower kernels"):
        check(lambda a: a @ w, a)
    assert engine.tensor_cores < TensorCores.AMPERE


def test_copies_that_do_not_wait_for_each_other_are_one_launch():
    def function(x, y):
        return gx.concatenate([x.T, y[::-1], x * 3], 1), gx.pad(y, [(1, 2), (3, 0)])

    x, y = whole_numbers(0, 70, 70), whole_numbers(1, 70, 9)
    assert len(implementations(function, x, y)) == 1
    check(function, x, y)


def test_a_copy_waits_for_what_it_reads():
    def function(x):
        y = gx.concatenate([x, x * 3])
        return y, gx.concatenate([y[::-1], x])

    check(function, whole_numbers(0, 300, 70))
