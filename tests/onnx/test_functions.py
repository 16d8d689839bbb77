"""Operators that the standard defines by a function body or by another library, where its own tests do not reach."""

import subprocess
import sys

import numpy as np
import pytest

from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, one_node, run


def result(operator, inputs, **attributes):
    model, feeds = one_node(operator, inputs, **attributes)
    return run(model, **feeds)[0]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("shape", [(1, 3, 2, 2), (2, 1, 7, 3), (1, 1, 2, 3, 49)])
def test_affine_grid(shape, align_corners):
    theta = noise(shape[0], len(shape) - 2, len(shape) - 1)
    assert_like_onnxruntime(*one_node("AffineGrid", [theta, ints(*shape)], align_corners=align_corners))


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize(("name", "function"), [("Hann", np.hanning), ("Blackman", np.blackman)])
def test_a_window_of_doubles_is_as_exact_as_they(name, function, periodic):
    window = result(f"{name}Window", [np.array(400)], periodic=periodic, output_datatype=11)
    np.testing.assert_allclose(window, function(400 + periodic)[:400], atol=1e-15)


def test_an_ignored_target_may_have_no_likelihood():
    scores = np.float32([[-np.inf, -1], [-2, -3]])
    assert result("NegativeLogLikelihoodLoss", [scores, ints(-100, 1)], ignore_index=-100) == 3


@pytest.mark.parametrize("tokens", [1, 9])
def test_grouped_products_read_only_the_chosen_matrices(tokens):
    x, weights, groups = noise(tokens, 5), noise(4, 5, 3), np.arange(tokens * 2).reshape(tokens, 2) % 3
    weights[3] = np.nan
    expected = np.einsum("mk,mskn->msn", x, weights[groups])
    np.testing.assert_allclose(result("GroupedMatMul", [x, weights, groups]), expected, atol=1e-5)


@pytest.mark.parametrize("output_type", [2, 12])
@pytest.mark.parametrize(("radix", "group_size"), [(2, 1), (256, 1), (3, 5), (11, 18), (16, 2)])
def test_unpacking_undoes_packing(radix, group_size, output_type):
    codes = np.random.default_rng(0).integers(radix, size=(37, 2)).astype(np.uint8)
    coding = {"radix": radix, "group_size": group_size, "axis": 0}
    words = result("Pack", [codes], output_type=output_type, **coding)
    np.testing.assert_array_equal(result("Unpack", [words, np.array(37)], **coding), codes, strict=True)


def test_no_operator_needs_the_onnx_package():
    script = "import sys; sys.modules['onnx'] = None; import graphexec.onnx.operators, graphexec as gx; "
    script += "gx.load(sys.stdin.buffer.read()).run({'x0': 4})"
    model, _ = one_node("HannWindow", [np.array(4)])
    subprocess.run([sys.executable, "-c", script], input=model.SerializeToString(), check=True)


@pytest.mark.parametrize(
    ("pattern", "expected"), [("[[:alpha:]]+", [1, 0, 0, 0]), (r"\pL+", [1, 0, 1, 0]), ("(a|a)*bc?", [1, 0, 0, 0])]
)
def test_a_pattern_is_re2s(pattern, expected):
    pytest.importorskip("re2")
    texts = np.array(["abc", "a]", "été", "a" * 99 + "!"], object)
    assert result("RegexFullMatch", [texts], pattern=pattern).tolist() == expected
