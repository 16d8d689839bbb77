import numpy as np
import pytest

from graphexec.errors import ShapeError
from graphexec.ops.formulas import relu, sigmoid, tanh
from graphexec.ops.rnn import CELLS, recurrent
from tests.arrays import noise
from tests.ops.oracles import assert_close, onnx_node, run

VARIANTS = [
    ("rnn", {}, {}),
    ("gru", {}, {}),
    ("gru", {"linear_before_reset": True}, {"linear_before_reset": 1}),
    ("lstm", {}, {}),
    ("lstm", {"coupled": True, "clip": 0.75}, {"input_forget": 1, "clip": 0.75}),
]


def weights(cell, directions):
    width = 5 * CELLS[cell].gates
    return noise(directions, width, 2), noise(directions, width, 5) / 2, noise(directions, 2 * width)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("cell", "options", "attributes"), VARIANTS)
def test_every_operand(cell, options, attributes, direction):
    count, kind = 1 + (direction == "bidirectional"), CELLS[cell]
    extras = [noise(count, 3, 5), noise(count, 3, 5, seed=1), noise(count, 15)][: 3 if cell == "lstm" else 1]
    operands = noise(4, 3, 2), *weights(cell, count), np.int32([4, 1, 3]), *extras

    def function(*values):
        return recurrent(cell, *values[:5], values[5:7], *values[7:], direction=direction, **options)

    attributes = {"outputs": 1 + kind.states, "hidden_size": 5, "direction": direction, **attributes}
    for pair in zip(run(function, *operands), onnx_node(cell.upper(), *operands, **attributes), strict=True):
        assert_close(*pair)


def test_each_direction_has_its_own_activations():
    operands, activations = (noise(4, 3, 2), *weights("gru", 2)[:2]), [sigmoid, relu, sigmoid, tanh]
    found = run(
        lambda *values: recurrent("gru", *values, direction="bidirectional", activations=activations), *operands
    )
    names = ["Sigmoid", "Relu", "Sigmoid", "Tanh"]
    assert_close(found[0], onnx_node("GRU", *operands, hidden_size=5, direction="bidirectional", activations=names))


def test_no_steps_leave_the_state_alone():
    state = noise(1, 3, 5)
    operands = state, noise(0, 3, 2), *weights("rnn", 1)
    history, final = run(lambda state, *values: recurrent("rnn", *values, states=[state]), *operands)
    assert history.shape == (0, 1, 3, 5)
    assert_close(final, state)


def test_weights_of_another_cell_are_refused():
    with pytest.raises(ShapeError, match=r"input weights of shape \(1, 20, 2\), got \(1, 15, 2\)"):
        run(lambda *values: recurrent("lstm", *values), noise(4, 3, 2), *weights("gru", 1))
