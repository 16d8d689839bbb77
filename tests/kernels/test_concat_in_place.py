"""Producers write straight into their slice of a concatenation."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.resample import pad
from tests.kernels.harness import check, implementations, whole_numbers


def conv(x, filters, taps=3, **options):
    weights = whole_numbers(filters + taps, filters, x.shape[1] // options.get("groups", 1), taps, taps, limit=1)
    return gx.conv2d(x, weights, padding=taps // 2, **options)


def dense_block(x):
    features = [conv(x, 32, 1)]
    for _ in range(3):
        features.append(conv(gx.tanh(gx.concatenate(features, 1)), 16))
    return gx.concatenate(features, 1)


def nested(x):
    x = conv(x, 32, 1)
    for _ in range(3):
        x = gx.concatenate([x, gx.tanh(conv(x, 24))], 1)
    return x


def split_and_extended(x):
    x = conv(x, 48, 1)
    first, second = x[:, :24], x[:, 24:]
    return gx.concatenate([first, second, second + conv(second, 24)], 1)


def pyramid(x):
    x = conv(x, 20, 1)
    pooled = gx.max_pool2d(x, 5, 1, 2)
    return conv(gx.concatenate([x, pooled, conv(pooled, 20, groups=20), gx.sigmoid(pooled)], 1), 16, 1)


@pytest.mark.parametrize("side", [1, 7, 40])
@pytest.mark.parametrize("block", [dense_block, nested, split_and_extended, pyramid])
def test_a_block_needs_no_copy(block, side):
    def network(x):
        return gx.transpose(block(gx.transpose(x, (0, 3, 1, 2)) / 8), (0, 2, 3, 1))

    x = whole_numbers(0, 2, side, side, 16)
    check(network, x, tolerance=1e-4)
    assert side == 1 or "copy" not in implementations(network, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_part_may_be_repeated_shared_or_an_output(axis):
    def function(x, w):
        a, b = x @ w, gx.relu(x) + 1
        residual = b * 2 + a
        return (
            a,
            gx.concatenate([a, a, x, b], axis),
            gx.concatenate([b, a, x @ w.T + residual], axis) + 1,
            b.reshape(-1),
        )

    check(function, whole_numbers(0, 9, 32), whole_numbers(1, 32, 32))


def test_neighbouring_slices_of_an_input_are_not_copied_to_be_joined():
    def function(x):
        return gx.concatenate([x[:, 2:5], x[:, 5:9]], 1) + np.float32(1)

    check(function, whole_numbers(0, 4, 12))
    assert implementations(function, whole_numbers(0, 4, 12)) == ["elementwise"]


def test_an_upsampled_image_is_copied_once():
    def network(x, skip):
        larger = gx.conv_transpose(gx.transpose(x, (0, 3, 1, 2)), whole_numbers(0, 8, 16, 2, 2), stride=2)
        return gx.concatenate([gx.transpose(larger, (0, 2, 3, 1)), gx.relu(skip)], -1)

    arrays = whole_numbers(1, 2, 3, 5, 8), whole_numbers(2, 2, 6, 10, 16)
    check(network, *arrays)
    assert implementations(network, *arrays).count("copy") == 1


@pytest.mark.parametrize("width", [16, 21, 200])
def test_embeddings_are_taken_into_their_stack(width):
    def function(table, ids):
        return gx.stack([gx.take(table, ids[:, field], 0) for field in range(3)], 1)

    table, ids = whole_numbers(0, 50, width), np.random.default_rng(0).integers(-50, 50, (40, 3))
    assert implementations(function, table, ids) == ["take"] * 3
    check(function, table, ids)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("widths", [((1, 1), (1, 1)), ((0, 3), (4, 0)), ((0, 0), (2, 5))])
def test_an_image_is_computed_within_its_own_border(mode, widths):
    def function(x):
        return conv(pad(abs(conv(x, 32, 1)) * 2, [(0, 0), (0, 0), *widths], mode), 8)

    x = whole_numbers(0, 2, 5, 33, 35)
    assert "pick" not in implementations(function, x)
    check(function, x)
