"""A slice of each fuzzer."""

import numpy as np
import pytest

import graphexec as gx
from tests.arrays import noise
from tests.onnx.models import ints, parse
from tools.fuzz import files, graphs, operators

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_random_models_agree_with_the_reference(first):
    for seed in range(first, first + 100):
        graphs.check(seed)


@pytest.mark.parametrize("fuzzer", [files, operators], ids=["files", "operators"])
def test_damaged_models_give_a_result_or_an_error(fuzzer):
    assert 25 < sum(map(fuzzer.check, range(500))) < 475


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('y = Sum("")', r"\(Sum\): an input that it needs is left out"),
        ('y = LayerNormalization<epsilon="small">(x, x)', "'epsilon' is of the wrong type"),
        ('y = Constant<value="text">()', "'value' is of the wrong type"),
        ("y = QuantizeLinear(x, one, yes)", "a zero point that is a number"),
        ("s = SplitToSequence(x)  y = Reshape(x, s)", "'s' is read as a tensor of numbers"),
        ("y = Expand(x, vast)", r"\(Expand\): a tensor of shape .* does not fit in memory"),
        ("y = MaxPool<kernel_shape=[1], strides=[4611686018427387904]>(x)", "out of range"),
    ],
)
def test_damage_of_the_kinds_that_fuzzing_finds(load, body, message):
    constants = {"one": np.float32(1), "yes": np.True_, "vast": ints(2**62, 1, 1)}
    with pytest.raises(gx.Error, match=message):
        load(parse(f"(float[1, 1, 3] x) => (float[] y) {{ {body} }}", **constants)).run({"x": noise(1, 1, 3)})
