"""Recurrent layers. The input's share of the gates is one matrix product over all steps; the rest is one op."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import INT64, TensorType, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.formulas import maximum, minimum, rint, sigmoid, tanh, where
from graphexec.ops.movement import concatenate
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.views import broadcast_to, expand_dims, narrow, reshape, select, swapaxes

Activation = Callable[[Value], Value]


class Cell(NamedTuple):
    gates: int
    states: int
    activations: tuple[Activation, ...]  # the usual ones


CELLS = {
    "rnn": Cell(1, 1, (tanh,)),
    "gru": Cell(3, 1, (sigmoid, tanh)),  # gates: update, reset, candidate
    "lstm": Cell(4, 2, (sigmoid, tanh, tanh)),  # gates: input, output, forget, candidate; states: hidden, cell
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _parts(x: Value, count: int) -> list[Value]:
    length = x.shape[-1] // count
    return [narrow(x, -1, index * length, length) for index in range(count)]


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def _rounded_to_bytes(x: Value) -> Value:
    """What `dynamic_quantize` keeps of each row."""
    below, above = (maximum(reductions.max(side, -1, keepdims=True), 0) for side in (-x, x))
    scale = where(below + above == 0, 1, (below + above) / 255)
    zero_point = rint(below / scale)
    return minimum(maximum(rint(x / scale), -zero_point), 255 - zero_point) * scale


class Recurrence(Op):
    """Step a cell through time, in one or two directions. It gives the hidden states, then the final states.

    With T steps, B sequences, D directions and G gates of H units, the operands are:
      inputs   (T, B, D, G * H)  the input's share of the gates, with the biases
      weights  (D, H, G * H)     for the hidden state
      lengths  (B,)              steps beyond a sequence's length give zeros and leave its state alone
      inner    (D, 3 * H)        an LSTM's peepholes; or (D, H), a GRU's bias that the reset gate scales
      states   (D, B, H) each
    A scalar stands for no `lengths` or no `inner`. A GRU with `inner` resets after its product, not before.
    The hidden states are (T, B, D, H). The expansion unrolls, so it fixes T.
    """

    cell: Literal["rnn", "gru", "lstm"]
    backwards: tuple[bool, ...]  # for each direction
    activations: tuple[Activation, ...]  # the first direction's, then the second's
    clip: float | None = None  # bounds each gate before its activation
    coupled: bool = False  # an LSTM forgets as much as it takes in
    quantised: bool = False  # each sequence's hidden state is rounded to int8 for its product with the weights

    def infer(
        self, inputs: Value, weights: Value, lengths: Value, inner: Value, *states: Value
    ) -> tuple[TensorType, ...]:
        steps, batch, directions, _ = inputs.shape
        state = TensorType(require_one_dtype(self.cell, inputs, weights, inner, *states), states[0].shape)
        return TensorType(state.dtype, (steps, batch, directions, weights.shape[1])), *[state] * len(states)

    def expand(self, inputs: Value, weights: Value, lengths: Value, inner: Value, *states: Value) -> tuple[Value, ...]:
        steps = range(size.specialise(inputs.shape[0]))
        if not steps:
            shape = (*inputs.shape[:3], weights.shape[1])
            return broadcast_to(inputs.graph.constant(0, inputs.dtype), shape), *states
        histories, finals = [], []
        for direction, backwards in enumerate(self.backwards):
            parameters = select(weights, 0, direction), select(inner, 0, direction) if inner.ndim else None
            current = [select(state, 0, direction) for state in states]
            history = {}
            for step in reversed(steps) if backwards else steps:
                gates = select(select(inputs, 2, direction), 0, step)
                following = self.step(direction, gates, *parameters, current)
                history[step] = following[0]
                if lengths.ndim:
                    running = expand_dims(lengths, 1) > step
                    history[step] = where(running, following[0], 0)
                    following = [where(running, new, old) for new, old in zip(following, current, strict=True)]
                current = following
            histories.append(stack([history[step] for step in steps], 0))
            finals.append(current)
        return stack(histories, 2), *(stack(parts, 0) for parts in zip(*finals, strict=True))

    def step(
        self, direction: int, gates: Value, weights: Value, inner: Value | None, states: list[Value]
    ) -> list[Value]:
        count = len(CELLS[self.cell].activations)
        activations = self.activations[direction * count : (direction + 1) * count]
        return list(getattr(self, f"_{self.cell}")(gates, weights, inner, *states, *activations))

    def _clipped(self, gate: Value) -> Value:
        return gate if self.clip is None else minimum(maximum(gate, -self.clip), self.clip)

    def _product(self, hidden: Value, weights: Value) -> Value:
        return (_rounded_to_bytes(hidden) if self.quantised else hidden) @ weights

    def _rnn(self, gates: Value, weights: Value, _: None, hidden: Value, activate: Activation) -> list[Value]:
        return [activate(self._clipped(gates + self._product(hidden, weights)))]

    def _gru(
        self, gates: Value, weights: Value, bias: Value | None, hidden: Value, gate: Activation, activate: Activation
    ) -> list[Value]:
        *switches, candidate = _parts(gates, 3)
        *switch_weights, candidate_weights = _parts(weights, 3)
        pairs = zip(switches, switch_weights, strict=True)
        update, reset = (gate(self._clipped(x + self._product(hidden, w))) for x, w in pairs)
        if bias is None:
            memory = self._product(reset * hidden, candidate_weights)
        else:
            memory = reset * (self._product(hidden, candidate_weights) + bias)
        return [(1 - update) * activate(self._clipped(candidate + memory)) + update * hidden]

    def _lstm(
        self,
        gates: Value,
        weights: Value,
        peepholes: Value | None,
        hidden: Value,
        cell: Value,
        *activations: Activation,
    ) -> list[Value]:
        gate, activate, emit = activations
        sums = _parts(gates + self._product(hidden, weights), 4)

        def opening(index: int, cell: Value) -> Value:
            total = sums[index] if peepholes is None else sums[index] + _parts(peepholes, 3)[index] * cell
            return gate(self._clipped(total))

        admit = opening(0, cell)
        cell = (1 - admit if self.coupled else opening(2, cell)) * cell + admit * activate(self._clipped(sums[3]))
        return [opening(1, cell) * emit(cell), cell]


def recurrent(
    cell: Literal["rnn", "gru", "lstm"],
    x: Value,
    input_weights: Value,
    hidden_weights: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    states: Sequence[Value | None] = (),
    peepholes: Value | None = None,
    *,
    direction: str = "forward",
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    coupled: bool = False,
    linear_before_reset: bool = False,
    quantised: bool = False,
) -> tuple[Value, ...]:
    """ONNX's RNN, GRU or LSTM, with its shapes and order of gates; `states` are the initial ones.

    `x` is (T, B, features). The results are the hidden states, (T, D, B, H), then each final state, (D, B, H).
    """
    if direction not in _DIRECTIONS:
        raise ArgumentError(f"{cell}: direction must be one of {', '.join(_DIRECTIONS)}, got {direction!r}")
    if x.ndim != 3 or hidden_weights.ndim != 3:
        raise ShapeError(f"{cell}: expected an input and weights of 3 axes, got {x.shape} and {hidden_weights.shape}")
    kind = CELLS[cell]
    backwards = _DIRECTIONS[direction]
    steps, batch, features = x.shape
    count = len(backwards)
    units = hidden_weights.shape[2]
    width = kind.gates * units
    nothing = x.graph.constant(0, x.dtype)
    activations = tuple(activations or kind.activations * count)
    if len(activations) != len(kind.activations) * count:
        raise ArgumentError(f"{cell}: expected {len(kind.activations) * count} activations, got {len(activations)}")
    zeros = broadcast_to(nothing, (count, batch, units))
    initial = [zeros if state is None else state for state in (*states, None, None)[: kind.states]]
    for name, operand, shape in [
        ("input weights", input_weights, (count, width, features)),
        ("hidden weights", hidden_weights, (count, width, units)),
        ("a bias", bias, (count, 2 * width)),
        ("lengths", lengths, (batch,)),
        ("peepholes", peepholes, (count, 3 * units)),
        *(("a state", state, zeros.shape) for state in initial),
    ]:
        if operand is not None and not size.same_shape(operand.shape, shape):
            raise ShapeError(f"{cell}: expected {name} of shape {shape}, got {operand.shape}")

    inputs = x @ reshape(input_weights, (count * width, features)).T
    inner = nothing if peepholes is None else peepholes
    if linear_before_reset:
        inner = broadcast_to(nothing, (count, units))
    if bias is not None:
        input_bias, hidden_bias = _parts(bias, 2)
        if linear_before_reset:
            *switches, candidate = _parts(hidden_bias, 3)
            hidden_bias = concatenate([*switches, inner], 1)
            inner = candidate
        inputs = inputs + reshape(input_bias + hidden_bias, count * width)
    lengths = x.graph.constant(0, INT64) if lengths is None else lengths.astype(INT64)
    operands = [reshape(inputs, (steps, batch, count, width)), swapaxes(hidden_weights, 1, 2), lengths, inner, *initial]
    op = Recurrence(cell, backwards, activations, clip, coupled, quantised)
    results = x.graph.apply(op, [widen_float(operand) for operand in operands])
    history, *finals = (result.astype(x.dtype) for result in results)
    return swapaxes(history, 1, 2), *finals
