"""From a graph that Dynamo captured to a document, through PyTorch's own exporter.

Dynamo passes parameters, sizes and Python's floats as arguments. Parameters stay inputs of the document, so nothing is
copied. A size is read off a tensor that has it, and a float is fixed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_scalar

from graphexec.errors import UnsupportedError
from graphexec.onnx.file.document import Document
from graphexec.onnx.file.pytorch import export_failure, exported_to_onnx, quiet_exporter
from graphexec.onnx.file.reader import read_document
from graphexec.onnx.operators import OPERATORS
from graphexec.onnx.source import OnnxSource
from graphexec.pytorch.fast_paths import SPELLED_OUT
from graphexec.pytorch.results import example, expression
from graphexec.pytorch.tensors import DTYPES

_ASSERTIONS = (torch._assert_async, torch.ops.aten._assert_async, torch.ops.aten._assert_async.msg)


class Captured(NamedTuple):
    """The inputs of `document` are the arguments at `tensors`, then an empty array as long as each of `sizes`."""

    document: Document
    tensors: list[int]
    sizes: list[int]


def require_runnable(graph: fx.Graph, arguments: Sequence[Any]) -> None:
    """What can be told without exporting."""
    (results,) = graph.output_node().args
    computed = [example(result) for result in results if result.op != "placeholder"]
    may_record = torch.is_grad_enabled() or True in _grad_modes(graph)
    if may_record and any(getattr(result, "requires_grad", False) for result in computed):
        raise UnsupportedError("it needs gradients; for inference, call it under torch.no_grad()")
    if _grad_modes(graph)[-1:] == [not torch.is_grad_enabled()]:
        raise UnsupportedError("it turns gradients on or off")
    if torch.is_autocast_enabled("cpu"):
        raise UnsupportedError('autocast is on; options={"precision": "fast"} takes its place')
    if any(node.target in _ASSERTIONS for node in graph.nodes):
        raise UnsupportedError("it asserts something of a tensor's values")
    for tensor in (item for item in (*arguments, *map(example, graph.nodes)) if isinstance(item, torch.Tensor)):
        if tensor.device.type != "cpu":
            raise UnsupportedError(f"it has a tensor on {tensor.device}")
    for tensor in (item for item in (*arguments, *map(example, results)) if isinstance(item, torch.Tensor)):
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided or tensor.is_neg():
            raise UnsupportedError(f"it takes or gives a tensor of {tensor.dtype} in the layout {tensor.layout}")
    for item in arguments:
        if type(item) not in (torch.Tensor, torch.nn.Parameter, torch.SymInt, int):
            raise UnsupportedError(f"it takes a {type(item).__name__}")


def _grad_modes(graph: fx.Graph) -> list[Any]:
    return [node.args[0] for node in graph.nodes if node.target is torch._C._set_grad_enabled]


def capture(module: fx.GraphModule, arguments: Sequence[Any], results: Sequence[fx.Node]) -> Captured:
    inputs = _Inputs(module.graph)
    for node in module.graph.nodes:
        is_done = node in inputs.copies or node.op in ("placeholder", "output")
        if not is_done and node.target is not torch._C._set_grad_enabled:
            copy = inputs.copies[node] = inputs.graph.node_copy(node, inputs.copies.__getitem__)
            copy.target = SPELLED_OUT.get(node.target, node.target)
    inputs.graph.output([inputs.copies[result] for result in results])
    samples = [arguments[place].detach() for place in inputs.tensors]
    samples += [torch.empty(shape[0].node.hint, 0) for shape in inputs.shapes[len(samples) :]]
    program = _export(fx.GraphModule(module, inputs.graph), samples, inputs.shapes)
    document = read_document(program.model_proto.SerializeToString())
    if not OnnxSource(document).is_one_segment:  # the exporter spells some splits as sequences, which this undoes
        with quiet_exporter():
            program.optimize()
        document = read_document(program.model_proto.SerializeToString())
    if any(OPERATORS[node.operator].draws for node in document.body.all_nodes()):
        raise UnsupportedError("it draws random numbers, as dropout does until eval() is called")
    return Captured(document, inputs.tensors, inputs.sizes)


class _Inputs:
    """The start of a graph that takes only tensors, and what stands in it for each of another's placeholders."""

    def __init__(self, original: fx.Graph) -> None:
        self.graph = fx.Graph()
        self.copies: dict[fx.Node, Any] = {}
        self.tensors: list[int] = []
        self.sizes: list[int] = []
        self.shapes: list[Sequence[Any]] = []  # in Dynamo's symbols
        self._axes: dict[object, tuple[fx.Node, int]] = {}  # where each size can be read
        placeholders = [(place, node) for place, node in enumerate(original.find_nodes(op="placeholder")) if node.users]
        sizes = [(place, node) for place, node in placeholders if not isinstance(example(node), torch.Tensor)]
        for place, node in placeholders:
            if _is_python_float(node):
                self.copies |= dict.fromkeys(node.users, guard_scalar(example(node).item_memo))
            elif isinstance(example(node), torch.Tensor):
                self.copies[node] = self._add(example(node).shape)
                self.tensors.append(place)
        for place, node in sizes:
            if expression(example(node)) not in self._axes and example(node) > 1:  # PyTorch takes 0 and 1 as fixed
                self._add((example(node), 0))
                self.sizes.append(place)
        for _, node in sizes:
            axis = self._axes.get(expression(example(node)))
            self.copies[node] = self.graph.call_method("size", axis) if axis else guard_scalar(example(node))

    def _add(self, shape: Sequence[Any]) -> fx.Node:
        placeholder = self.graph.placeholder(f"input_{len(self.shapes)}")
        self.shapes.append(shape)
        for axis, length in enumerate(shape):
            self._axes.setdefault(expression(length), (placeholder, axis))
        return placeholder


def _is_python_float(placeholder: fx.Node) -> bool:
    """Dynamo wraps one in a tensor. Unlike the item of a real tensor, its value is known while tracing."""
    item = getattr(example(placeholder), "item_memo", None)
    return item is not None and item.node.has_hint() and all(user.target == "item" for user in placeholder.users)


def _export(module: fx.GraphModule, samples: list[torch.Tensor], shapes: list[Sequence[Any]]) -> Any:
    varying = [[axis for axis, length in enumerate(shape) if isinstance(length, torch.SymInt)] for shape in shapes]
    hints = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying]
    # The exporter would freeze Dynamo's symbols, so it gets its own.
    with quiet_exporter(), torch._guards.tracing(None), torch.no_grad():
        try:
            exported = torch.export.export(module, tuple(samples), dynamic_shapes=hints if any(hints) else None)
        except Exception as error:
            raise export_failure(error) from error
        program = exported_to_onnx(exported)
    fakes = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")][-len(shapes) :]
    pairs = [(fake.shape[a], shape[a]) for fake, shape, axes in zip(fakes, shapes, varying, strict=False) for a in axes]
    _inherit_guards(pairs)
    return program


def _inherit_guards(pairs: list[tuple[Any, torch.SymInt]]) -> None:
    """What the exporter assumed about each size of its own, Dynamo now checks of the one paired with it."""
    for own, outer in pairs:
        if not isinstance(own, torch.SymInt):
            guard_scalar(outer)
    if symbolic := [(own, outer) for own, outer in pairs if isinstance(own, torch.SymInt)]:
        owns, outers = zip(*symbolic, strict=True)
        code = owns[0].node.shape_env.produce_guards_expression(owns)
        if code and not outers[0].node.shape_env.evaluate_guards_expression(code, outers):
            raise UnsupportedError("it does not export for these sizes")
