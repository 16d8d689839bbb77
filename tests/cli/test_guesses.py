"""The sizes that the command chooses."""

import pytest

from graphexec.cli.guesses import SCALES, guess_shapes
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.source import TensorInfo


def guessed(*arguments, **declared):
    inputs = [TensorInfo(name, FLOAT32, shape) for name, shape in declared.items()]
    return list(guess_shapes(inputs, {}, arguments, SCALES[0]).shapes.values())


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"ids": ("n", "s")}, (1, 128)),
        ({"x": (None, None, None, None)}, (1, 3, 224, 224)),
        ({"x": ("n", "h", "w", 3)}, (1, 224, 224, 3)),
        ({"x": ("seq", "batch", 8)}, (128, 1, 8)),
        ({"input_values": ("n", "t")}, (1, 16000)),
    ],
)
def test_a_size_suits_its_axis(declared, expected):
    assert guessed(**declared) == [expected]


@pytest.mark.parametrize(("arguments", "tokens", "past"), [([], 128, 0), (["s=1", "p=40"], 1, 40)])
def test_the_mask_of_a_decoder_covers_the_past_and_the_new_tokens(arguments, tokens, past):
    shapes = guessed(*arguments, attention_mask=("b", "p + 1"), ids=("b", "s"), past_key=("b", 3, "p", 64))
    assert shapes == [(1, past + tokens), (1, tokens), (1, 3, past, 64)]
