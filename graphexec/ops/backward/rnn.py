"""Back-propagation through time, as one op, for the cells that PyTorch has."""

import inspect
from collections.abc import Sequence

from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ops import reductions
from graphexec.ops.formulas import relu, sigmoid, tanh, where
from graphexec.ops.functional.arranging import flatten, split
from graphexec.ops.functional.counting import zeros_like
from graphexec.ops.movement import concatenate
from graphexec.ops.rnn import CELLS, Recurrence, stack
from graphexec.ops.views import broadcast_to, select, swapaxes


def is_usual(op: Recurrence, lengths: Value, inner: Value) -> bool:
    """Whether `RecurrenceGradient` serves. Any other recurrence is differentiated step by step."""
    usual = [CELLS[op.cell].activations, *([(relu,)] if op.cell == "rnn" else [])]
    has_options = op.clip is not None or op.coupled or op.quantised or lengths.ndim
    resets_last = bool(inner.ndim) == (op.cell == "gru")
    activations = tuple(map(inspect.unwrap, op.activations))
    return resets_last and not has_options and activations in [each * len(op.backwards) for each in usual]


def note_count(cell: str) -> int:
    """How many vectors of units `NotedRecurrence` notes for each step."""
    return CELLS[cell].gates + (cell == "gru") + CELLS[cell].states


class NotedRecurrence(Op):
    """It gives what the gradient needs of each step, as (T, B, D, notes * H), and then the results of `forward`.

    The notes are each gate before its activation, and then the states before the step. A GRU's candidate takes two:
    the input's share, and the hidden state's with its bias.
    """

    forward: Recurrence

    def infer(self, *operands: Value) -> tuple[TensorType, ...]:
        history, *finals = self.forward.infer(*operands)
        *slots, units = history.shape
        return TensorType(history.dtype, (*slots, note_count(self.forward.cell) * units)), history, *finals

    def expand(self, inputs: Value, weights: Value, lengths: Value, inner: Value, *states: Value) -> tuple[Value, ...]:
        steps = range(size.specialise(inputs.shape[0]))
        results = self.forward.expand(inputs, weights, lengths, inner, *states)
        if not steps:
            shape = self.infer(inputs, weights, lengths, inner, *states)[0].shape
            return broadcast_to(inputs.graph.constant(0, inputs.dtype), shape), *results
        directions = []
        for direction, backwards in enumerate(self.forward.backwards):
            matrix = select(weights, 0, direction)
            bias = select(inner, 0, direction) if inner.ndim else None
            current = [select(state, 0, direction) for state in states]
            notes = {}
            for step in reversed(steps) if backwards else steps:
                gates = select(select(inputs, 2, direction), 0, step)
                notes[step] = concatenate([*_noted_gates(gates, current[0] @ matrix, bias), *current], -1)
                current = self.forward.step(direction, gates, matrix, bias, current)
            directions.append(stack([notes[step] for step in steps], 0))
        return stack(directions, 2), *results


def _noted_gates(gates: Value, sums: Value, gru_bias: Value | None) -> list[Value]:
    if gru_bias is None:
        return [gates + sums]
    return [*split(gates + sums, 3, -1)[:2], split(gates, 3, -1)[2], split(sums, 3, -1)[2] + gru_bias]


class KeptRecurrence(Op):
    """`forward`, with its notes as a first operand. Its gradient reads those, and runs no step forwards."""

    forward: Recurrence

    def infer(self, notes: Value, *operands: Value) -> tuple[TensorType, ...]:
        return self.forward.infer(*operands)

    def expand(self, notes: Value, *operands: Value) -> tuple[Value, ...]:
        return tuple(notes.graph.apply(NotedRecurrence(self.forward), operands)[1:])


class RecurrenceGradient(Op):
    """Run `forward` backwards, from its notes, its weights and the gradients of its results.

    It gives the gradients of the input's and the hidden state's shares of the gates, and those of the initial states.
    """

    forward: Recurrence

    def infer(self, notes: Value, weights: Value, upstream: Value, *finals: Value) -> tuple[TensorType, ...]:
        gates = TensorType(notes.dtype, (*notes.shape[:-1], weights.shape[-1]))
        return gates, gates, *(final.type for final in finals)

    def expand(self, notes: Value, weights: Value, upstream: Value, *finals: Value) -> tuple[Value, ...]:
        steps = range(size.specialise(notes.shape[0]))
        if not steps:
            shape = self.infer(notes, weights, upstream)[0].shape
            nothing = broadcast_to(notes.graph.constant(0, notes.dtype), shape)
            return nothing, nothing, *finals
        retreat = getattr(self, f"_{self.forward.cell}")
        directions = []
        for direction, backwards in enumerate(self.forward.backwards):
            carried = [select(final, 0, direction) for final in finals]
            found = {}
            for step in steps if backwards else reversed(steps):
                noted = split(select(select(notes, 2, direction), 0, step), note_count(self.forward.cell), -1)
                carried[0] += select(select(upstream, 2, direction), 0, step)
                of_inputs, of_sums, *carried = retreat(noted, *carried)
                carried[0] += of_sums @ select(weights, 0, direction).T
                found[step] = of_inputs, of_sums
            directions.append([stack([found[step][index] for step in steps], 0) for index in range(2)] + carried)
        return tuple(stack(parts, 2 if index < 2 else 0) for index, parts in enumerate(zip(*directions, strict=True)))

    # Each gives the gradients of both shares of the gates, and what reaches the old states other than through those.

    def _rnn(self, noted: list[Value], g: Value) -> list[Value]:
        gate, hidden = noted
        y = self.forward.activations[0](gate)
        g = g * (1 - y * y) if self.forward.activations[0] is tanh else where(y > 0, g, 0)
        return [g, g, zeros_like(hidden)]

    def _gru(self, noted: list[Value], g: Value) -> list[Value]:
        *openings, news, memory, hidden = noted
        update, reset = map(sigmoid, openings)
        candidate = tanh(news + reset * memory)
        of_candidate = g * (1 - update) * (1 - candidate * candidate)
        switches = [g * (hidden - candidate) * update * (1 - update), of_candidate * memory * reset * (1 - reset)]
        return [concatenate([*switches, last], -1) for last in (of_candidate, of_candidate * reset)] + [g * update]

    def _lstm(self, noted: list[Value], g: Value, of_cell: Value) -> list[Value]:
        *openings, candidate, hidden, cell = noted
        admit, emit, keep = map(sigmoid, openings)
        candidate = tanh(candidate)
        y = tanh(keep * cell + admit * candidate)
        of_cell = of_cell + g * emit * (1 - y * y)
        pairs = (of_cell * candidate, admit), (g * y, emit), (of_cell * cell, keep)
        parts = [share * opening * (1 - opening) for share, opening in pairs]
        of_sums = concatenate([*parts, of_cell * admit * (1 - candidate * candidate)], -1)
        return [of_sums, of_sums, zeros_like(hidden), of_cell * keep]


def recurrence_gradients(
    op: Recurrence, notes: Value, operands: Sequence[Value], upstream: Sequence[Value]
) -> tuple[Value | None, ...]:
    """The gradient of each operand of `op`, from those of its results."""
    _, weights, _, inner, *states = operands
    of_inputs, of_sums, *of_states = notes.graph.apply(RecurrenceGradient(op), [notes, weights, *upstream])
    before = split(notes, note_count(op.cell), -1)[-len(states)]
    rows, columns = (swapaxes(flatten(each, 0, 1), 0, 1) for each in (before, of_sums))
    of_inner = reductions.sum(split(columns, 3, -1)[2], 1) if inner.ndim else None
    return of_inputs, (columns.mT @ rows).mT, None, of_inner, *of_states
