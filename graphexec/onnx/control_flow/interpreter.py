"""Run a body that cannot be traced whole: native segments, with the host's steps between them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from graphexec._kernels.runtime.host_steps import Apply, Schedule
from graphexec.errors import ModelError
from graphexec.ir.data import SMALL, Data
from graphexec.ir.dtypes import BOOL, INT64, Array, TensorType
from graphexec.ir.evaluate import evaluate
from graphexec.ir.graph import Graph
from graphexec.ir.source import TensorInfo
from graphexec.onnx.control_flow.flow import Flow
from graphexec.onnx.control_flow.loops import Trips
from graphexec.onnx.control_flow.segments import MakeRunner, Segment
from graphexec.onnx.file.document import Body, Node, needed_nodes
from graphexec.onnx.operators import OPERATORS
from graphexec.onnx.tracer import INVALID_NODE, blame, trace_node

_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})


class Step(Protocol):
    inputs: list[str]
    outputs: list[str]
    fresh: Collection[str]  # the outputs that are sure to be new arrays

    def function(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        """From the values so far to the step's results."""


class HostStep:
    """One node, run on arrays."""

    def __init__(self, node: Node, flow: Flow, make_runner: MakeRunner) -> None:
        self.node = node
        self._operator = OPERATORS[node.operator]
        self.interpreters = {
            name: Interpreter(body, body.outputs, flow, make_runner) for name, body in node.subgraphs.items()
        }
        self._subgraphs: dict[str, Callable[..., Any]] = {name: each.call for name, each in self.interpreters.items()}
        captures = [name for interpreter in self.interpreters.values() for name in interpreter.captures]
        self.inputs = [*filter(None, node.inputs), *captures]
        self.outputs = node.outputs
        self._takes_arrays = self._operator.on_host or bool(node.subgraphs) or node.operator == "Identity"
        self.fresh: Collection[str] = node.outputs if self._operator.fresh else ()

    def __call__(self, values: dict[str, Any]) -> Sequence[Any]:
        inputs = [values[name] if name else None for name in self.node.inputs]
        try:
            if not self._takes_arrays:
                return self._evaluate(inputs)
            subgraphs = {name: partial(subgraph, values) for name, subgraph in self._subgraphs.items()}
            return self._operator.call(self.node, inputs, subgraphs)
        except INVALID_NODE as error:
            blame(self.node, error)

    def function(self) -> Callable[[dict[str, Any]], Sequence[Any]]:
        node = self.node
        if self._operator.on_host and not node.subgraphs and len(node.outputs) == 1:
            return Apply(self._operator.bound(node), node.inputs, INVALID_NODE, partial(blame, node))
        if node.operator in _RESHAPES and all(node.inputs) and len(node.outputs) == 1:
            return Apply(partial(_reshaped, node), node.inputs, INVALID_NODE, partial(blame, node))
        return self.__call__

    def _evaluate(self, arrays: list[Any]) -> list[Any]:
        """An ordinary operator that has met strings."""
        graph = Graph()
        constants = [None if array is None else graph.constant(array) for array in arrays]
        results = trace_node(graph, self.node, constants, {})
        graph.outputs = {str(index): value for index, value in enumerate(results)}
        return list(evaluate(graph, {}).values())


def _reshaped(node: Node, texts: Array, *settings: Array) -> Array:
    """Tracing takes 100 µs, and every model of text begins with such a node."""
    return texts.reshape(_new_shape(node, texts.shape, *(tuple(array.ravel().tolist()) for array in settings)))


@lru_cache(256)
def _new_shape(node: Node, shape: tuple[int, ...], *settings: tuple[int, ...]) -> tuple[int, ...]:
    graph = Graph()
    inputs = [graph.add_input("", TensorType(BOOL, shape)), *(graph.constant(numbers, INT64) for numbers in settings)]
    return tuple(map(int, trace_node(graph, node, inputs, {})[0].shape))


class Branch(HostStep):
    """An If. It has a step of its own for speed, since it often guards only microseconds of work."""

    def __init__(self, node: Node, flow: Flow, make_runner: MakeRunner) -> None:
        super().__init__(node, flow, make_runner)
        lengths = {name: len(body.outputs) for name, body in node.subgraphs.items()}
        if len(node.inputs) != 1 or lengths != dict.fromkeys(("then_branch", "else_branch"), len(node.outputs)):
            raise ModelError(f"{node.origin}: expected a condition, and two branches that give each output")
        self._then = self.interpreters["then_branch"]
        self._else = self.interpreters["else_branch"]
        self.fresh = {*itertools.compress(node.outputs, map(min, self._then.is_fresh, self._else.is_fresh))}

    def __call__(self, values: dict[str, Any]) -> Sequence[Any]:
        try:
            return (self._then if values[self.node.inputs[0]] else self._else).call(values)
        except INVALID_NODE as error:
            blame(self.node, error)


class Repeat(HostStep):
    """A Loop or a Scan, whose converter is given all the trips of the body as one function."""

    def __init__(self, node: Node, flow: Flow, make_runner: MakeRunner) -> None:
        super().__init__(node, flow, make_runner)
        if "body" in node.subgraphs:
            self._subgraphs["body"] = Trips(node.subgraphs["body"], self.interpreters["body"], node.operator == "Loop")
        if node.operator == "Loop":
            self.fresh = node.outputs[len(node.inputs[2:]) :]
        elif node.opset > 8 and len(node.attributes) == 2 and type(node.attributes.get("num_scan_inputs")) is int:
            self.fresh = node.outputs[len(node.inputs[: -node.attributes["num_scan_inputs"]]) :]


_STEPS = {"If": Branch, "Loop": Repeat, "Scan": Repeat}


class Interpreter:
    """The steps that compute `outputs`. What constants and sizes decide is traced in each segment that needs it."""

    call: Schedule
    captures: list[str]  # the values that it reads from the scopes around it
    is_fresh: list[bool]  # whether each output is sure to be a new array

    def __init__(
        self,
        body: Body,
        outputs: Sequence[str],
        flow: Flow,
        make_runner: MakeRunner,
        declared: Mapping[str, TensorInfo] | None = None,
    ) -> None:
        self.constants: dict[str, Any] = {}
        self.steps = _Partition(body, flow, make_runner, declared or {}, self.constants).steps(outputs)
        nodes = [step.node for step in self.steps if isinstance(step, HostStep)]
        self.renamed = {n.outputs[0]: n.reads[0] for n in nodes if n.operator == "Identity" and n.reads}
        made = {*body.inputs, *self.constants, *(name for step in self.steps for name in step.outputs)}
        last_reader = {name: step for step in self.steps for name in step.inputs}
        self.captures = [name for name in dict.fromkeys([*last_reader, *outputs]) if name not in made]
        dead: dict[Step, list[str]] = {step: [] for step in self.steps}
        for name in last_reader.keys() - set(outputs):
            dead[last_reader[name]].append(name)
        steps = [(step.function(), step.outputs, names) for step, names in dead.items()]
        self.call = Schedule(self.constants, body.inputs, self.captures, steps, outputs)
        fresh = {name for step in self.steps for name in step.fresh}
        self.is_fresh = [name in fresh and outputs.index(name) == position for position, name in enumerate(outputs)]


class _Partition:
    """Gives each value the earliest stage that it can be traced in. A stage is the host's steps, then a segment."""

    def __init__(
        self,
        body: Body,
        flow: Flow,
        make_runner: MakeRunner,
        declared: Mapping[str, TensorInfo],
        constants: dict[str, Any],
    ) -> None:
        self._body = body
        self._flow = flow
        self._make_runner = make_runner
        self._declared = declared
        self._constants = constants
        self._stage: dict[str, int] = defaultdict(int)
        self._traced: set[str] = set()  # data that the segments of this body compute
        self._wanted: dict[int, dict[str, None]] = defaultdict(dict)  # the outputs of each stage's segment

    def steps(self, outputs: Sequence[str]) -> list[Step]:
        flow = self._flow
        on_host = defaultdict[int, list[Step]](list)
        own = self._body.producers
        for node in needed_nodes(flow.producers, outputs, lambda name: name in flow.data and name not in own):
            stage = max([self._stage[name] for name in node.reads], default=0)
            if node in flow.on_host or self._only_renames(node):
                step = _STEPS.get(node.operator, HostStep)(node, flow, self._make_runner)
                self._want(step.inputs)
                from_segments = [name for name in step.inputs if name in self._wanted[self._stage[name]]]
                stage = max([stage, *(self._stage[name] + 1 for name in from_segments)])
                on_host[stage].append(step)
            else:
                stage = max([stage, *(self._stage[name] + 1 for name in flow.awaited(node) if name in self._traced)])
                self._traced.update(flow.data.intersection(node.outputs))
            self._stage.update(dict.fromkeys(node.outputs, stage))
        self._want(outputs)
        backwards = [
            [*on_host[stage], *self._segment(stage)] for stage in range(max(self._stage.values(), default=0), -1, -1)
        ]
        return list(itertools.chain.from_iterable(reversed(backwards)))

    def _only_renames(self, node: Node) -> bool:
        """An Identity of what the host holds, which may be a sequence."""
        return node.operator == "Identity" and all(n in self._flow.data and n not in self._traced for n in node.reads)

    def _want(self, names: Sequence[str]) -> None:
        for name in names:
            node = self._flow.producers.get(name)
            value = node.attributes.get("value") if node and node.operator == "Constant" else None
            if isinstance(value, Data) and value.size <= SMALL:
                self._constants[name] = np.asarray(value.array())
            elif name in self._traced or name not in self._flow.data:
                self._wanted[self._stage[name]][name] = None

    def _segment(self, stage: int) -> list[Step]:
        if not (outputs := list(self._wanted[stage])):
            return []
        flow = self._flow

        def is_given(name: str) -> bool:
            return name in flow.data and (name not in self._traced or self._stage[name] < stage)

        nodes = needed_nodes(flow.producers, outputs, is_given)
        awaited = dict.fromkeys(name for node in nodes for name in flow.awaited(node))
        reads = dict.fromkeys(name for node in nodes for name in node.reads if is_given(name) and name not in awaited)
        self._want([*reads, *awaited])
        tensors = [self._declared.get(name, TensorInfo(name, BOOL, None)) for name in reads]
        return [Segment(flow.producers, tensors, list(awaited), outputs, self._make_runner)]
