"""The onnx package's own node tests, through the backend interface."""

import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from graphexec.onnx import backend
from graphexec.onnx.operators import OPERATORS
from tests.onnx.models import assert_like_onnxruntime
from tools import operator_table

KNOWN_FAILURES = {
    "bernoulli.*|training_dropout(_default)?(_mask)?": "expects the very numbers that NumPy's old generator draws",
    "adagrad.*|adam.*|(nesterov_)?momentum.*": "the training domain is not supported",
    "dft_inverse(_opset19)?": "expects rounding noise of 2e-7 where the result is 0",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts what hangs over the edge in the divisor, which neither ONNX Runtime nor PyTorch does"
    ),
}
# The onnx package has since changed what these expect.
CHANGED_BY_OPSET_29 = (
    "attention_.d_gqa.*|attention_.*_qk_matmul_(bias|softcap).*|averagepool_3d_dilations_large_count.*_1_.*True"
    "|l2normalization_axis_0|maxunpool_export_with_output_shape|qlinearmatmul_.D_int8.*|resize_down.*_align_corners"
)

with warnings.catch_warnings(action="ignore"):
    CASES = collect_testcases(None)


def marks(case):
    if defs.onnx_opset_version() < 29 and re.fullmatch(f"test_({CHANGED_BY_OPSET_29})", case.name):
        return [pytest.mark.skip(reason="needs a newer onnx")]
    reasons = [reason for pattern, reason in KNOWN_FAILURES.items() if re.fullmatch(f"test_({pattern})", case.name)]
    return [pytest.mark.xfail(reason=reason) for reason in reasons]


def unwrapped(value):
    if isinstance(value, list) or value is None:
        return value
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def assert_same(got, expected, case):
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        for pair in zip(got, map(unwrapped, expected), strict=True):
            assert_same(*pair, case)
    elif expected.dtype.kind in "OU":
        assert got.tolist() == expected.tolist()
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected)
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol  # as onnx's own runner
            wide = complex if expected.dtype.kind == "c" else float
            np.testing.assert_allclose(got.astype(wide), expected.astype(wide), rtol, case.atol)


@pytest.mark.parametrize("case", [pytest.param(case, id=case.name, marks=marks(case)) for case in CASES])
def test_node(case):
    if case.model.graph.node[0].op_type == "ImageDecoder":
        pytest.importorskip("PIL")
    if case.model.graph.node[0].op_type == "RegexFullMatch":
        pytest.importorskip("re2")
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        assert_same(prepared.run(list(map(unwrapped, inputs))), list(outputs), case)


def test_where_the_inverse_dft_expects_noise():
    (case,) = (case for case in CASES if case.name == "test_dft_inverse")
    ((inputs, (expected,)),) = case.data_sets
    (got,) = backend.prepare(case.model).run(inputs)
    exact = np.fft.ifft(inputs[0][0, ..., 0].astype(float), axis=0)
    exact = np.stack([exact.real, exact.imag], -1)[None]
    np.testing.assert_allclose(got, exact, case.rtol, case.atol)
    assert not np.allclose(expected, exact, case.rtol, case.atol)


def test_where_an_average_expects_the_overhang_to_count():
    (case,) = (case for case in CASES if case.name.endswith("count_include_pad_is_1_ceil_mode_is_True"))
    assert_like_onnxruntime(case.model, {"x": case.data_sets[0][0][0]})


def test_run_node():
    (y,) = backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.array([1.0, -2.0])])
    assert y.tolist() == [-1, 2]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")


def test_every_operator_is_there_and_in_the_manual():
    schemas = [s for s in defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml") and s.since_version <= 29]
    names = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in schemas}
    assert names <= OPERATORS.keys()
    assert operator_table.PAGE.read_text("utf-8") == operator_table.page()
