"""Recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

from graphexec.ir.graph import Value
from graphexec.onnx.operators import arithmetic, experimental
from graphexec.onnx.registry import operator
from graphexec.ops import formulas as f
from graphexec.ops.functional.activations import softsign
from graphexec.ops.rnn import Activation, recurrent
from graphexec.ops.views import moveaxis, swapaxes

# Each activation, and the parameters that it takes from the lists of alphas and betas
_ACTIVATIONS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "relu": (f.relu, ()),
    "tanh": (f.tanh, ()),
    "sigmoid": (f.sigmoid, ()),
    "softsign": (softsign, ()),
    "softplus": (f.softplus, ()),
    "leakyrelu": (arithmetic.leaky_relu, ("alpha",)),
    "thresholdedrelu": (arithmetic.thresholded_relu, ("alpha",)),
    "elu": (arithmetic.elu, ("alpha",)),
    "hardsigmoid": (arithmetic.hard_sigmoid, ("alpha", "beta")),
    "affine": (experimental.affine, ("alpha", "beta")),
    "scaledtanh": (experimental.scaled_tanh, ("alpha", "beta")),
}


def activation(name: str, alphas: list[float], betas: list[float]) -> Activation:
    """Takes the parameters that it needs from the front of the lists."""
    function, parameters = _ACTIVATIONS[name.lower()]
    lists = {"alpha": alphas, "beta": betas}
    given = {parameter: lists[parameter].pop(0) for parameter in parameters if lists[parameter]}
    return functools.partial(function, **given) if given else function


def layer(
    cell: Literal["rnn", "gru", "lstm"],
    x: Value,
    input_weights: Value,
    hidden_weights: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    quantised: bool = False,
) -> tuple[Value, ...]:
    def time_first(value: Value) -> Value:
        return swapaxes(value, 0, 1) if layout else value

    alphas, betas = list(activation_alpha), list(activation_beta)
    if cell == "rnn" and direction != "bidirectional":
        activations = activations[:1]  # the default lists two
    history, *finals = recurrent(
        cell,
        time_first(x),
        input_weights,
        hidden_weights,
        bias,
        lengths,
        [None if state is None else time_first(state) for state in (hidden, memory)],
        peepholes,
        direction=direction,
        activations=[activation(name, alphas, betas) for name in activations],
        clip=clip,
        coupled=bool(input_forget),
        linear_before_reset=bool(linear_before_reset),
        quantised=quantised,
    )
    return moveaxis(history, 2, 0) if layout else history, *map(time_first, finals)


operator("RNN")(functools.partial(layer, "rnn"))
operator("GRU")(functools.partial(layer, "gru"))
operator("LSTM")(functools.partial(layer, "lstm"))
