"""Recurrent layers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from graphexec._kernels.nn.rnn import Cell
from graphexec.cpu.planner import CpuPlanner, lowering
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ops.backward.rnn import RecurrenceGradient
from graphexec.ops.formulas import relu, sigmoid, tanh
from graphexec.ops.rnn import CELLS, Activation, Recurrence
from graphexec.ops.views import reshape, swapaxes
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor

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


def _shared_fields(planner: CpuPlanner, op: Recurrence, operands: Sequence[Value]) -> dict[str, Any]:
    """What the kernels for both ways through time take."""
    inputs, _, _, inner, *_ = operands
    if inputs.dtype != FLOAT32:
        raise Declined(f"no kernel for {inputs.dtype}")
    return {
        "cell": _cell_of(op, inputs),
        **dict(zip(("steps", "batch", "directions"), inputs.shape, strict=False)),
        "backwards": sum(backwards << direction for direction, backwards in enumerate(op.backwards)),
        "inputs": planner.dense(inputs),
        "inner": planner.dense(inner) if inner.ndim else None,
    }


def _emit_forward(
    planner: CpuPlanner, op: Recurrence, operands: Sequence[Value], results: Iterable[Tensor], **fields: Any
) -> None:
    _, stack, lengths, inner, *states = operands
    (directions, units, _), gates = stack.shape, CELLS[op.cell].gates
    by_gate = swapaxes(reshape(stack, (directions, units, gates, units)), 1, 2)
    planner.emit(
        "Rnn",
        op.cell,
        gates=gates,
        resets_first=op.cell == "gru" and not inner.ndim,
        clip=math.inf if op.clip is None else op.clip,
        coupled=op.coupled,
        quantised=op.quantised,
        weights=float_weights.panels_of(planner, reshape(by_gate, (directions * gates, units, units))),
        lengths=planner.dense(lengths) if lengths.ndim else None,
        other_hidden=planner.scratch(states[0].type),
        **dict(zip(("first_hidden", "first_memory"), map(planner.dense, states), strict=False)),
        **dict(zip(("history", "last_hidden", "last_memory"), results, strict=False)),
        **fields,
    )


@lowering(Recurrence)
def lower_recurrence(planner: CpuPlanner, op: Recurrence, call: Call) -> None:
    _emit_forward(
        planner, op, call.inputs, map(planner.result, call.outputs), **_shared_fields(planner, op, call.inputs)
    )


@lowering(RecurrenceGradient)
def lower_recurrence_gradient(planner: CpuPlanner, op: RecurrenceGradient, call: Call) -> None:
    count, (before, of_inputs, of_sums, *of_states) = 1 + CELLS[op.forward.cell].states, call.outputs
    operands, upstream = call.inputs[:-count], call.inputs[-count:]
    shared = _shared_fields(planner, op.forward, operands)
    notes = {"hiddens": planner.result(before), "sums": planner.result(of_sums)}
    if op.forward.cell == "lstm":
        notes["memories"] = planner.scratch(before.type)
    results = [planner.scratch(value.type) for value in upstream]
    _emit_forward(planner, op.forward, operands, results, **shared, **{f"noted_{k}": v for k, v in notes.items()})
    planner.alias(of_inputs, planner.scratch(of_inputs.type) if op.forward.cell == "gru" else notes["sums"])
    planner.emit(
        "RnnBackward",
        f"{op.forward.cell} gradient",
        weights=float_weights.panels_of(planner, operands[1].mT, float_weights.Format()),
        of_inputs=planner.tensor(of_inputs),
        **dict(zip(("of_history", "of_last_hidden", "of_last_memory"), map(planner.dense, upstream), strict=False)),
        **dict(zip(("of_hidden", "of_memory"), map(planner.result, of_states), strict=False)),
        **shared,
        **notes,
    )
