"""The recurrent primitive."""

from collections.abc import Sequence
from typing import Literal, Unpack

from graphexec.errors import ArgumentError
from graphexec.ir.graph import Node, Value
from graphexec.ops.backward.rnn import KeptRecurrence, NotedRecurrence, is_usual
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.rnn import CELLS, Activation, Recurrence, recurrent
from graphexec.ops.views import swapaxes
from graphexec.primitives.algorithms import look_up
from graphexec.primitives.definition import WORKSPACE, Definition, Destination, Given, Options
from graphexec.primitives.primitive import Primitive, create


def rnn(
    cell: Literal["rnn", "gru", "lstm"],
    src: Given,
    weights: Given,
    weights_iter: Given,
    bias: Given = None,
    src_iter: Given = None,
    src_iter_c: Given = None,
    peepholes: Given = None,
    dst: Destination = None,
    *,
    direction: str = "forward",
    activations: Sequence[Activation] | None = None,
    linear_before_reset: bool = False,
    workspace: bool = False,
    **options: Unpack[Options],
) -> Primitive:
    """One layer, with the weights, bias, initial states and peepholes of ONNX's RNN, GRU and LSTM.

    src is (steps, batch, features), and dst is (steps, batch, directions * units). The final states are the outputs
    dst_iter and, for an LSTM, dst_iter_c. With `workspace`, it also gives what its backward form needs.
    """
    look_up(CELLS, cell)
    if (cell != "lstm" and not (src_iter_c is None and peepholes is None)) or (cell != "gru" and linear_before_reset):
        raise ArgumentError("src_iter_c and peepholes are for an LSTM, and linear_before_reset is for a GRU")
    d = Definition(cell, options)
    sources = [d.tensor("src", src), d.tensor("weights", weights), d.tensor("weights_iter", weights_iter)]
    d.destination(dst, *sources)
    x, input_weights, hidden_weights = map(d.read, sources)
    history, *finals = recurrent(
        cell,
        x,
        input_weights,
        hidden_weights,
        d.optional("bias", bias),
        states=[d.optional("src_iter", src_iter), d.optional("src_iter_c", src_iter_c)],
        peepholes=d.optional("peepholes", peepholes),
        direction=direction,
        activations=activations,
        linear_before_reset=linear_before_reset,
    )
    history = swapaxes(history, 1, 2)
    if workspace:
        notes, history, *finals = _with_notes(finals[0].node)
    d.store(flatten(history, 2), -1)
    for name, state in zip(["dst_iter", "dst_iter_c"], finals, strict=False):
        d.also_store(name, state, d.real)
    if workspace:
        d.also_store(WORKSPACE, notes, d.real)
    return create(d)


def _with_notes(node: Node) -> list[Value]:
    """The notes of a recurrence, and then its results, whose gradient reads them."""
    if not isinstance(node.op, Recurrence) or not is_usual(node.op, *node.inputs[2:4]):
        raise ArgumentError(
            "rnn: a workspace needs the usual activations, no peepholes, and for a GRU linear_before_reset"
        )
    graph = node.outputs[0].graph
    notes, *_ = graph.apply(NotedRecurrence(node.op), node.inputs)
    return [notes, *graph.apply(KeptRecurrence(node.op), [notes, *node.inputs])]
