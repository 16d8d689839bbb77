"""The FFT, Col2Im, and pooling over regions."""

import numpy as np
import pytest

from graphexec.errors import OutOfRangeError
from graphexec.ops.col2im import Col2Im
from graphexec.ops.fourier import Fourier
from graphexec.ops.regions import RoiPool
from graphexec.ops.windows import Slide
from tests.kernels.harness import check, implementations, normal, reference, run, whole_numbers


@pytest.mark.parametrize("length", [1, 2, 3, 8, 58, 64, 400, 441, 2048])
@pytest.mark.parametrize("parts", [1, 2])
def test_fourier_transforms(length, parts):
    x, window = normal(0, 3, length + 20, parts).astype(float), normal(1, length).astype(float)
    check(Fourier(length, 7, length // 2 + 1, phase=2), x, window, tolerance=1e-14)
    check(Fourier(length, 30, length, is_inverse=True), x, tolerance=1e-14)


@pytest.mark.parametrize("parts", [1, 2])
def test_short_frames_of_float32(parts):
    x, window = normal(0, 2, 300, parts), normal(1, 40)
    check(lambda x, w: (Fourier(40, 9, 21)(x, w), Fourier(40, 9, 40, True, 1)(x)), x, window, tolerance=2e-6)


def test_a_quiet_bin_beside_a_loud_one_keeps_its_digits():
    tone = np.sin(np.arange(4096) * 0.3, dtype="f")[None, :, None]
    operands, transform = (tone, np.hanning(512).astype("f")), Fourier(512, 128, 257)
    actual, exact = (compute(transform, *operands).view("complex64") for compute in (run, reference))
    assert np.abs(exact).min() < 1e-7 * np.abs(exact).max()
    np.testing.assert_allclose(actual, exact, rtol=1e-6)


@pytest.mark.parametrize("length", [20, 400, 512])
def test_a_real_signal_has_real_first_and_last_bins(length):
    spectra = run(Fourier(length, 5, length // 2 + 1), normal(0, 2, 600, 1))
    assert not spectra[:, :, [0, -1], 1].any()


def test_a_length_with_a_large_prime_factor_is_left_to_numpy():
    assert implementations(Fourier(2 * 67, 1, 9), normal(0, 1, 200, 1)) == ["numpy"]


@pytest.mark.parametrize(
    ("window", "space"),
    [
        ((Slide(3, 2, 2, 4, 1),), (50,)),
        ((Slide(3, 1, 1, 1, 1), Slide(3, 1, 1, 1, 1)), (9, 21)),
        ((Slide(2, 3), Slide(4, 2, 1, 0, 5)), (10, 7)),
        ((Slide(2, 2), Slide(1), Slide(2, 1, 3, 6, 0)), (5, 3, 4)),
    ],
)
def test_col2im(window, space):
    positions = [slide.positions(length) for slide, length in zip(window, space, strict=True)]
    check(Col2Im(window, space), whole_numbers(0, 5, np.prod([slide.taps for slide in window]), *positions))


REGIONS = np.float32([[1, 2, 8, 5], [-4, -3, 9, 30], [6, 6, 0, 0], [5, 5, -3, 2], [40, 0, 3, 3], [-90, 2, 200, 1]])


@pytest.mark.parametrize("kind", ["mean", "max", "pixel max"])
@pytest.mark.parametrize(("samples", "channels"), [(0, 3), (2, 21)])
def test_region_pooling(kind, samples, channels):
    regions = np.maximum(REGIONS, [-99, -99, 1, 1], dtype="f") if kind == "pixel max" else REGIONS * 1.07
    check(RoiPool(kind, (2, 3), samples), normal(0, 2, 11, 13, channels), regions, np.arange(6) % 2, tolerance=1e-6)


@pytest.mark.parametrize("kind", ["mean", "max", "pixel max"])
def test_a_vast_or_undefined_region_takes_no_longer_than_the_image(kind):
    regions = np.float32([[-1e30, -1e30, 3e30, 3e30], [0, 0, np.inf, np.inf], [np.nan] * 4, [0, 0, 1e9, 1e9]])
    pooled = run(RoiPool(kind, (2, 2)), np.ones((1, 5, 5, 1), "f"), regions, np.zeros(4, int))
    assert ((pooled >= 0) & (pooled <= 1)).all()


def test_the_mean_of_a_large_bin_stays_accurate():
    operands = np.full((1, 400, 400, 2), 0.1, "f"), np.float32([[0, 0, 399, 399]]), np.array([0])
    np.testing.assert_allclose(run(RoiPool("mean", (1, 1)), *operands), 0.1, rtol=5e-5)


def test_a_region_in_an_image_that_is_not_there():
    with pytest.raises(OutOfRangeError, match="index 2 is out of range for an axis of size 2"):
        run(RoiPool("mean", (1, 1)), normal(0, 2, 4, 4, 1), REGIONS[:1], np.array([2]))
