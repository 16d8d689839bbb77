"""Whole estimators and pipelines of scikit-learn, LightGBM and XGBoost, beside ONNX Runtime."""

import numpy as np
import pytest

pytest.importorskip("skl2onnx")

import graphexec.onnxruntime as drop_in
from tools.estimators import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore")


def as_array(result):
    return np.array([[row[key] for key in sorted(row)] for row in result]) if isinstance(result, list) else result


@pytest.mark.parametrize("name", ESTIMATORS)
def test_agrees_with_onnxruntime(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    try:
        model, feeds = ESTIMATORS[name](150)
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    expected = list(map(as_array, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)))
    scores = np.sort(expected[-1])
    is_clear = scores[:, -1] - scores[:, -2] > 1e-5 if scores.shape[1] > 1 else ...  # rounding decides its ties
    for got, wanted in zip(
        map(as_array, drop_in.InferenceSession(model.SerializeToString()).run(None, feeds)), expected, strict=True
    ):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
        else:
            np.testing.assert_array_equal(got[is_clear], wanted[is_clear])
