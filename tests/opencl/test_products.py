"""Each way to cut a product up."""

from unittest.mock import Mock

import numpy as np
import pytest

import graphexec as gx
from graphexec.opencl import products
from graphexec.opencl.engine import TensorCores, engine_named
from graphexec.opencl.formats import choose
from graphexec.opencl.tiling import HOPPER_LOCAL_BYTES, Tiling, _kernel, local_bytes
from tests.accuracy.kinds import INPUTS, STRUCTURED_WEIGHTS, WEIGHTS, draw
from tests.accuracy.test_promise import assert_promise_kept, rng  # noqa: F401
from tests.kernels.harness import implementations, normal, relative_error, run

# ruff: noqa: F811  # `rng` is a fixture

pytestmark = pytest.mark.usefixtures("on_opencl")

CUTS = {"whole": {}, "split": {"splits": 4}, "cluster": {"cluster": 3}, "persistent": {"persists": True}}


@pytest.mark.parametrize(
    ("precision", "zeros", "cut"),
    [(*kind, cut) for kind in [("fast", 0), ("float32", 0)] for cut in CUTS]
    + [("float32", 1, cut) for cut in ("whole", "split", "cluster")],
)
def test_every_tiling_of_the_device_at_ragged_edges(monkeypatch, precision, zeros, cut):
    a, w = normal(0, 2, 203, 1100), normal(1, 2, 1100, 268)
    w.flat[:zeros] = 0  # which only planes of bfloat16 serve
    tolerance = 1e-3 if precision == "fast" else 2e-6
    engine = engine_named("opencl")
    if cut in ("cluster", "persistent") and not engine.has_clusters:
        pytest.skip("only Hopper's kernels do that")
    monkeypatch.setattr(engine, "units", 3)
    tilings = [Tiling(engine.threads // 16, 64, **CUTS[cut]), Tiling(engine.threads // 2, 128, **CUTS[cut])]
    if "float16" in implementations(lambda a: a @ w, a, precision=precision)[0]:
        format_ = choose(w, precision).format
        offered = [
            each for each in _kernel(engine.tensor_cores, format_).tilings if each.persists or cut != "persistent"
        ]
        tilings = [each._replace(persists=False)._replace(**CUTS[cut]) for each in offered]
        tilings = [each for each in tilings if local_bytes(each, format_) <= HOPPER_LOCAL_BYTES]
    for tiling in tilings:
        for chooser in ("tensor_tiling", "portable_tiling"):
            monkeypatch.setattr(products, chooser, Mock(return_value=tiling))
        assert relative_error(run(lambda a: a @ w, a, precision=precision), a.astype(float) @ w) < tolerance, tiling


@pytest.fixture
def on_tensor_cores():
    if engine_named("opencl").tensor_cores == TensorCores.NONE:
        pytest.skip("the device has no tensor cores")


@pytest.mark.usefixtures("on_tensor_cores")
class TestFewRows:
    @pytest.mark.parametrize(
        ("precision", "kind"), [("float32", kind) for kind in WEIGHTS] + [("fast", kind) for kind in STRUCTURED_WEIGHTS]
    )
    def test_each_output_is_as_accurate_as_its_own_terms(self, precision, kind, rng):
        x, w = np.stack([draw(each, rng, 3, 700) for each in INPUTS.values()]), draw(WEIGHTS[kind], rng, 700, 100)
        multiplied = gx.jit(lambda x: x @ w, device="opencl", precision=precision)
        assert_promise_kept(np.stack([multiplied(rows) for rows in x]), x.astype(float), w)

    @pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 16, 1), (2, 37, 21), (4, 576, 200), (1, 9001, 40)])
    def test_fast_rounds_only_the_weights_and_to_15_bits(self, rows, depth, columns):
        x, w, bias = normal(0, rows, depth), normal(1, depth, columns), normal(2, columns)
        y = run(lambda x: x @ w + bias, x, precision="fast")
        assert relative_error(y, x.astype(float) @ w + bias) < (1e-4 if columns > 1 else 1e-3)

    def test_infinities_go_where_a_plain_sum_puts_them(self):
        x, w = normal(0, 3, 200), normal(1, 200, 40)
        x[:, 7] = np.inf, -np.inf, np.nan
        for precision in ("float32", "fast"):
            np.testing.assert_array_equal(run(lambda x: x @ w, x, precision=precision), x[:, 7:8] * w[7])


def test_fast_does_not_gather_the_weights_roundings_into_a_bias():
    x, w = np.ones((70, 2000), "f"), normal(1, 2000, 136)
    assert relative_error(run(lambda x: x @ w, x, precision="fast"), x.astype(float) @ w) < 7e-5
