"""Recurrent layers."""

import math
from collections.abc import Sequence

from graphexec._kernels.nn.rnn import Cell
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ops.backward.rnn import NotedRecurrence, RecurrenceGradient
from graphexec.ops.formulas import relu, sigmoid, tanh
from graphexec.ops.rnn import CELLS, Activation, Recurrence
from graphexec.ops.views import reshape, swapaxes
from graphexec.plan.lowering import Call, Declined

_KERNEL_CELLS: dict[int, tuple[str, tuple[Activation, ...]]] = {
    Cell.TANH_RNN: ("rnn", (tanh,)),
    Cell.RELU_RNN: ("rnn", (relu,)),
    Cell.GRU: ("gru", (sigmoid, tanh)),
    Cell.LSTM: ("lstm", (sigmoid, tanh, tanh)),
}


def _cell_of(op: Recurrence, probe: Value) -> int:
    """Activations are told apart by what they build."""
    for cell, (name, activations) in _KERNEL_CELLS.items():
        pairs = zip(op.activations, activations * len(op.backwards), strict=True)
        if name == op.cell and all(given(probe) is known(probe) for given, known in pairs):
            return cell
    raise Declined("unusual activations")


def _direction_bits(op: Recurrence) -> int:
    return sum(backwards << direction for direction, backwards in enumerate(op.backwards))


def _forward(planner: CpuPlanner, op: Recurrence, operands: Sequence[Value]) -> structs.Rnn:
    """All but the results."""
    inputs, stack, lengths, inner, hidden, *memory = operands
    if inputs.dtype != FLOAT32:
        raise Declined(f"no kernel for {inputs.dtype}")
    directions, units, _ = stack.shape
    gates = CELLS[op.cell].gates
    by_gate = swapaxes(reshape(stack, (directions, units, gates, units)), 1, 2)
    resets_first = op.cell == "gru" and not inner.ndim
    return structs.Rnn(
        cell=_cell_of(op, inputs),
        gates=gates,
        resets_first=resets_first,
        steps=inputs.shape[0],
        batch=inputs.shape[1],
        directions=inputs.shape[2],
        backwards=_direction_bits(op),
        clip=math.inf if op.clip is None else op.clip,
        coupled=op.coupled,
        quantised=op.quantised,
        inputs=planner.dense(inputs),
        inner=planner.dense(inner) if inner.ndim else None,
        weights=float_weights.panels_of(planner, reshape(by_gate, (directions * gates, units, units))),
        lengths=planner.dense(lengths) if lengths.ndim else None,
        other_hidden=planner.scratch(hidden.type),
        reset_hidden=planner.scratch(hidden.type) if resets_first else None,
        first_hidden=planner.dense(hidden),
        first_memory=planner.dense(memory[0]) if memory else None,
    )


def _emit_forward(planner: CpuPlanner, op: Recurrence, call: Call, notes: Value | None = None) -> None:
    forward = _forward(planner, op, call.inputs)
    history, hidden, *memory = map(planner.result, call.outputs)
    forward = forward.replace(history=history, last_hidden=hidden, last_memory=memory[0] if memory else None)
    planner.emit(op.cell, forward if notes is None else forward.replace(notes=planner.result(notes)))


def lower_recurrence(planner: CpuPlanner, op: Recurrence, call: Call) -> None:
    """In training, the run that takes notes for the gradient gives the results too."""
    for node in planner.graph.nodes_on(call.inputs):
        if node.op == NotedRecurrence(op):
            for output, noted in zip(call.outputs, node.outputs[1:], strict=True):
                planner.alias(output, planner.tensor(noted))
            return
    _emit_forward(planner, op, call)


def lower_noted_recurrence(planner: CpuPlanner, op: NotedRecurrence, call: Call) -> None:
    _emit_forward(planner, op.forward, call._replace(outputs=call.outputs[1:]), notes=call.outputs[0])


def lower_recurrence_gradient(planner: CpuPlanner, op: RecurrenceGradient, call: Call) -> None:
    call.require(FLOAT32)
    cell = op.forward.cell
    notes, weights, of_history, of_last_hidden, *of_last_memory = call.inputs
    of_inputs, of_sums, of_hidden, *of_memory = call.outputs
    sums = planner.result(of_sums)
    planner.alias(of_inputs, planner.scratch(of_inputs.type) if cell == "gru" else sums)
    backward = structs.RnnBackward(
        cell=_cell_of(op.forward, notes),
        steps=notes.shape[0],
        batch=notes.shape[1],
        directions=notes.shape[2],
        backwards=_direction_bits(op.forward),
        notes=planner.dense(notes),
        weights=float_weights.panels_of(planner, weights.mT, float_weights.Format()),
        of_sums=sums,
        of_inputs=planner.tensor(of_inputs),
        of_history=planner.dense(of_history),
        of_last_hidden=planner.dense(of_last_hidden),
        of_last_memory=planner.dense(of_last_memory[0]) if of_memory else None,
        of_hidden=planner.result(of_hidden),
        of_memory=planner.result(of_memory[0]) if of_memory else None,
    )
    planner.emit(f"{cell} gradient", backward)
