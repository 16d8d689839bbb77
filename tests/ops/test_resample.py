import numpy as np
import pytest

from graphexec.errors import Error
from graphexec.ops.resample import pad
from graphexec.ops.resizing import resize
from tests.arrays import noise
from tests.ops.oracles import assert_close, onnx_node, run

X = noise(1, 2, 8, 10)
FILTERS = [{"mode": "nearest"}, {"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
FILTERS += [{"mode": "linear", "antialias": 1}, {"mode": "cubic", "antialias": 1}]


@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"])
@pytest.mark.parametrize(("sizes", "scales"), [((16, 4), None), (None, (0.77, 1.83))])
def test_resize(sizes, scales, coordinates, options):
    if scales and coordinates == "align_corners":
        pytest.importorskip("onnx", "1.24")  # older references align to a fractional length, and ONNX Runtime does not
    found = run(lambda x: resize(x, (3, 2), sizes, scales, coordinates=coordinates, **options), X, varying=[2, 3])
    operands = X, None, scales and np.float32(scales), sizes and np.array(sizes)
    attributes = {"axes": (3, 2), "coordinate_transformation_mode": coordinates, **options}
    assert_close(found, onnx_node("Resize", *operands, reference=True, **attributes))


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_a_resize_holds_at_other_sizes(options):
    def function(x):
        return resize(x, (2, 3), (x.shape[2] // 2, 2 * x.shape[3]), **options)

    other = noise(1, 2, 23, 3)
    assert_close(run(function, other, varying=[2, 3], samples=[X]), run(function, other))


@pytest.mark.parametrize("sizes", [(5, 7), (1, 3)])
def test_a_crop_is_filled_outside_the_image(sizes):
    options = {"mode": "linear", "coordinates": "tf_crop_and_resize", "crops": [(0.4, 1.3), (-0.2, 0.7)], "fill": 9}
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "axes": (2, 3)}
    operands = X, np.float32([0.4, -0.2, 1.3, 0.7]), None, np.array(sizes)
    expected = onnx_node("Resize", *operands, mode="linear", reference=True, **attributes)
    assert_close(run(lambda x: resize(x, (2, 3), sizes, **options), X), expected)


@pytest.mark.parametrize(("rounding", "middle"), [("round_prefer_floor", 6), ("round_prefer_ceil", 7)])
def test_ties_are_judged_exactly(rounding, middle):
    assert run(lambda x: resize(x, [0], [9], rounding=rounding), np.arange(14))[4] == middle


def test_a_float32_third_is_a_third():
    options = {"scales": [np.float32(1 / 3)], "coordinates": "asymmetric", "rounding": "floor"}
    assert run(lambda x: resize(x, [0], **options), np.arange(9)).tolist() == [0, 3, 6]


def test_integers_are_rounded_and_saturated():
    x = np.uint8([0, 0, 255, 255])
    exact = run(lambda x: resize(x, [0], [8], mode="cubic"), x.astype("float32"))
    assert_close(run(lambda x: resize(x, [0], [8], mode="cubic"), x), exact.round().clip(0, 255).astype("uint8"))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode):
    found = run(lambda x: pad(x, [(2, 1), (0, 0), (-2, 3), (25, -1)], mode), X, varying=[2, 3])
    assert_close(found, np.pad(X[:, :, 2:, :-1], [(2, 1), (0, 0), (0, 3), (25, 0)], mode))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pad(x, [(0, 0)] * 3 + [(-6, -5)]),
        lambda x: pad(x[:0], [(1, 0)] * 4, "edge"),
        lambda x: pad(x, [(1, 0)] * 4, "mirror"),
        lambda x: resize(x[:0], [0], [3]),
        lambda x: resize(x, [0], scales=[0]),
        lambda x: resize(x, [0], scales=[1e30]),
        lambda x: resize(x, [2, -2], [4, 5]),
        lambda x: resize(x, [2, 3], [4]),
        lambda x: resize(x, [2], [4], coordinates="corner"),
    ],
)
def test_bad_arguments_are_refused(function):
    with pytest.raises(Error):
        run(function, X)
