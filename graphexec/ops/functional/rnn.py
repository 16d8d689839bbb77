"""One recurrent layer with PyTorch's weights, on a tensor of shape (steps, batch, features)."""

from collections.abc import Sequence
from typing import Any, Literal

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Value
from graphexec.ops.formulas import relu, tanh
from graphexec.ops.functional.arranging import split
from graphexec.ops.functional.counting import zeros_like
from graphexec.ops.movement import concatenate
from graphexec.ops.operands import Operand, promote
from graphexec.ops.rnn import recurrent
from graphexec.ops.views import expand_dims, squeeze

_GATE_ORDER = {"rnn": (0,), "gru": (1, 0, 2), "lstm": (0, 3, 1, 2)}  # where PyTorch keeps each gate of `recurrent`


def _layer(
    cell: Literal["rnn", "gru", "lstm"],
    x: Value,
    weights: Sequence[Operand],
    biases: Sequence[Operand],
    states: Sequence[Operand],
    reverse: bool,
    **options: Any,
) -> list[Value]:
    def reordered(parameter: Operand) -> Value:
        gates = split(promote(parameter, x)[0], len(_GATE_ORDER[cell]))
        return expand_dims(concatenate([gates[place] for place in _GATE_ORDER[cell]]), 0)

    given = [reordered(bias) for bias in biases if bias is not None]
    if len(given) == 1:
        given.insert(int(biases[1] is None), zeros_like(given[0]))
    history, *finals = recurrent(
        cell,
        x,
        reordered(weights[0]),
        reordered(weights[1]),
        concatenate(given, 1) if given else None,
        states=[None if state is None else expand_dims(promote(state, x)[0], 0) for state in states],
        direction="reverse" if reverse else "forward",
        **options,
    )
    return [squeeze(history, 1), *(squeeze(state, 0) for state in finals)]


def rnn(
    x: Value,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand = None,
    bias_hh: Operand = None,
    hx: Operand = None,
    *,
    nonlinearity: str = "tanh",
    reverse: bool = False,
) -> tuple[Value, Value]:
    """The hidden state at every step, and the last."""
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f'rnn: nonlinearity is "tanh" or "relu", got {nonlinearity!r}')
    activations = [tanh if nonlinearity == "tanh" else relu]
    history, hidden = _layer(
        "rnn", x, [weight_ih, weight_hh], [bias_ih, bias_hh], [hx], reverse, activations=activations
    )
    return history, hidden


def gru(
    x: Value,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand = None,
    bias_hh: Operand = None,
    hx: Operand = None,
    *,
    reverse: bool = False,
) -> tuple[Value, Value]:
    """The hidden state at every step, and the last."""
    history, hidden = _layer(
        "gru", x, [weight_ih, weight_hh], [bias_ih, bias_hh], [hx], reverse, linear_before_reset=True
    )
    return history, hidden


def lstm(
    x: Value,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand = None,
    bias_hh: Operand = None,
    hx: tuple[Operand, Operand] = (None, None),
    *,
    reverse: bool = False,
) -> tuple[Value, tuple[Value, Value]]:
    """The hidden state at every step, and the last hidden and cell states."""
    history, hidden, cell = _layer("lstm", x, [weight_ih, weight_hh], [bias_ih, bias_hh], hx, reverse)
    return history, (hidden, cell)
