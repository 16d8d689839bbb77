"""Back-propagation through time, as one op, for the cells that PyTorch has."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.backward.derivatives import Gradients
from graphexec.ops.formulas import relu, sigmoid, tanh, where
from graphexec.ops.functional.arranging import flatten, split
from graphexec.ops.functional.counting import zeros_like
from graphexec.ops.movement import concatenate
from graphexec.ops.rnn import CELLS, Recurrence, stack
from graphexec.ops.views import select, swapaxes


def is_usual(op: Recurrence, lengths: Value, inner: Value) -> bool:
    """Whether `RecurrenceGradient` serves. Any other recurrence is differentiated step by step."""
    usual = [CELLS[op.cell].activations, *([(relu,)] if op.cell == "rnn" else [])]
    has_options = op.clip is not None or op.coupled or op.quantised or lengths.ndim
    resets_last = bool(inner.ndim) == (op.cell == "gru")
    activations = tuple(map(inspect.unwrap, op.activations))
    return resets_last and not has_options and activations in [each * len(op.backwards) for each in usual]


@dataclass(frozen=True)
class RecurrenceGradient(Op):
    """Run `forward` again, and then back. The operands are its own, and then the gradients of its results.

    It gives the hidden state before each step, the gradients of the input's and the hidden state's shares of the
    gates, and those of the initial states.
    """

    forward: Recurrence

    def infer(self, inputs: Value, *others: Value) -> tuple[TensorType, ...]:
        history, *finals = others[-1 - CELLS[self.forward.cell].states :]
        return history.type, inputs.type, inputs.type, *(final.type for final in finals)

    def expand(self, inputs: Value, weights: Value, lengths: Value, inner: Value, *others: Value) -> tuple[Value, ...]:
        count = CELLS[self.forward.cell].states
        steps = range(size.specialise(inputs.shape[0]))
        states, upstream, finals = others[:count], others[count], others[count + 1 :]
        if not steps:
            return upstream, inputs, inputs, *finals
        directions = []
        for direction, backwards in enumerate(self.forward.backwards):
            matrix = select(weights, 0, direction)
            bias = select(inner, 0, direction) if inner.ndim else None
            gates = [select(select(inputs, 2, direction), 0, step) for step in steps]
            current = [select(state, 0, direction) for state in states]
            before = {}
            for step in reversed(steps) if backwards else steps:
                before[step], current = current, self.forward.step(direction, gates[step], matrix, bias, current)
            carried = [select(final, 0, direction) for final in finals]
            found = {}
            for step in reversed(before):
                carried[0] += select(select(upstream, 2, direction), 0, step)
                of_inputs, of_sums, *carried = getattr(self, f"_{self.forward.cell}")(
                    gates[step], before[step][0] @ matrix, bias, *before[step], *carried
                )
                carried[0] += of_sums @ matrix.T
                found[step] = before[step][0], of_inputs, of_sums
            directions.append([stack([found[step][index] for step in steps], 0) for index in range(3)] + carried)
        return tuple(stack(parts, 2 if index < 3 else 0) for index, parts in enumerate(zip(*directions, strict=True)))

    # Each gives the gradients of `gates` and `sums`, and what reaches the old states other than through the sums.

    def _rnn(self, gates: Value, sums: Value, _: None, hidden: Value, g: Value) -> list[Value]:
        y = self.forward.activations[0](gates + sums)
        g = g * (1 - y * y) if self.forward.activations[0] is tanh else where(y > 0, g, 0)
        return [g, g, zeros_like(hidden)]

    def _gru(self, gates: Value, sums: Value, bias: Value, hidden: Value, g: Value) -> list[Value]:
        update, reset, _ = split(sigmoid(gates + sums), 3, -1)
        memory = split(sums, 3, -1)[2] + bias
        candidate = tanh(split(gates, 3, -1)[2] + reset * memory)
        of_candidate = g * (1 - update) * (1 - candidate * candidate)
        switches = [g * (hidden - candidate) * update * (1 - update), of_candidate * memory * reset * (1 - reset)]
        return [concatenate([*switches, last], -1) for last in (of_candidate, of_candidate * reset)] + [g * update]

    def _lstm(
        self, gates: Value, sums: Value, _: None, hidden: Value, cell: Value, g: Value, of_cell: Value
    ) -> list[Value]:
        *openings, candidate = split(gates + sums, 4, -1)
        admit, emit, keep = map(sigmoid, openings)
        candidate = tanh(candidate)
        y = tanh(keep * cell + admit * candidate)
        of_cell = of_cell + g * emit * (1 - y * y)
        pairs = (of_cell * candidate, admit), (g * y, emit), (of_cell * cell, keep)
        parts = [share * opening * (1 - opening) for share, opening in pairs]
        of_sums = concatenate([*parts, of_cell * admit * (1 - candidate * candidate)], -1)
        return [of_sums, of_sums, zeros_like(hidden), of_cell * keep]


def recurrence_gradients(op: Recurrence, operands: Sequence[Value], upstream: Sequence[Value]) -> Gradients:
    """The gradient of each operand of `op`, from those of its results."""
    inputs, _, _, inner, *_ = operands
    before, of_inputs, of_sums, *of_states = inputs.graph.apply(RecurrenceGradient(op), [*operands, *upstream])
    rows, columns = (swapaxes(flatten(each, 0, 1), 0, 1) for each in (before, of_sums))
    of_inner = reductions.sum(split(columns, 3, -1)[2], 1) if inner.ndim else None
    return of_inputs, (columns.mT @ rows).mT, None, of_inner, *of_states
