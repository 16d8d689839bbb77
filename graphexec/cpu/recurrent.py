"""Recurrent layers."""

import math

from graphexec._kernels.recurrence import Cell
from graphexec.cpu import weights
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ops.formulas import relu, sigmoid, tanh
from graphexec.ops.recurrent import CELLS, Activation, Recurrence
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


@lowering(Recurrence)
def lower_recurrence(planner: CpuPlanner, op: Recurrence, call: Call) -> None:
    inputs, stack, lengths, inner, *states = call.inputs
    if inputs.dtype != FLOAT32:
        raise Declined(f"no kernel for {inputs.dtype}")
    cell = _cell_of(op, inputs)
    (steps, batch, directions, _), units, gates = inputs.shape, stack.shape[1], CELLS[op.cell].gates
    by_gate = swapaxes(reshape(stack, (directions, units, gates, units)), 1, 2)
    stack = reshape(by_gate, (directions * gates, units, units))
    planner.emit(
        "Recur",
        op.cell,
        cell=cell,
        steps=steps,
        batch=batch,
        directions=directions,
        backwards=sum(backwards << direction for direction, backwards in enumerate(op.backwards)),
        gates=gates,
        resets_first=op.cell == "gru" and not inner.ndim,
        clip=math.inf if op.clip is None else op.clip,
        coupled=op.coupled,
        quantised=op.quantised,
        inputs=planner.dense(inputs),
        weights=weights.panels_of(planner, stack),
        lengths=planner.dense(lengths) if lengths.ndim else None,
        inner=planner.dense(inner) if inner.ndim else None,
        other_hidden=planner.scratch(states[0].type),
        **dict(zip(("first_hidden", "first_memory"), map(planner.dense, states), strict=False)),
        **dict(zip(("history", "last_hidden", "last_memory"), map(planner.result, call.outputs), strict=False)),
    )
