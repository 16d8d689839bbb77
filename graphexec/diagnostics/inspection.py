"""What a model is made of, and how it will run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphexec.diagnostics.recording import Recording, Segment
from graphexec.ir.data import Data
from graphexec.ir.graph import Graph, Node, Origin
from graphexec.ir.op import Constant, Input
from graphexec.ir.size import sample
from graphexec.ir.source import Source, TensorInfo
from graphexec.model import Model
from graphexec.onnx.source import OnnxSource
from graphexec.ops.views import Reshape, View
from graphexec.plan.lowering import Step
from graphexec.plan.memory import live_peak
from graphexec.rewrite import declined_fusions


@dataclass(frozen=True)
class StepInfo:
    kernel: str
    ops: str  # the op, then the post-ops that are fused into it; ">" leads from one nested op to the next
    shape: list[int]  # of its result
    nodes: list[Origin]  # the model's own
    native: bool  # False for a step that runs in NumPy
    unfused: str | None  # why these elementwise ops are not part of the step that feeds them
    declined: list[str]  # why the kernels tried before this one did not serve

    @property
    def notes(self) -> str:
        return "; ".join([*([f"not fused: {self.unfused}"] if self.unfused else []), *self.declined])


@dataclass(frozen=True)
class Slot:
    """A stretch of the arena, in use from one step to another."""

    first_step: int
    last_step: int
    offset: int
    nbytes: int


@dataclass(frozen=True)
class PlanInfo:
    steps: list[StepInfo]
    arena_bytes: int
    live_bytes: int  # the most that is live at once, below which no arena can go
    slots: list[Slot] = field(repr=False)
    graphs: tuple[Graph, Graph] = field(repr=False)  # before and after rewriting


@dataclass(frozen=True)
class Inspection:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    parameters: int
    parameter_bytes: int
    operations: dict[str, int]  # commonest first
    plans: list[PlanInfo]  # one, unless control flow cuts the model into segments
    between_plans: dict[str, int]  # the operations that Python runs there


def inspect(model: Model, feeds: Mapping[str, Any] | None = None) -> Inspection:
    """Plans depend on the inputs' shapes, so without `feeds` there are none."""
    recording = Recording(model, feeds or {})
    if feeds is not None:
        recording.plan()
    constants, operations = _contents(model.source, [segment.traced for segment in recording.segments])
    return Inspection(
        model.inputs,
        model.outputs,
        sum(data.size for data in constants),
        sum(data.size * data.dtype.itemsize for data in constants),
        dict(Counter(operations).most_common()),
        [describe(segment) for segment in recording.segments],
        dict(Counter(recording.between_segments()).most_common()),
    )


def describe(segment: Segment) -> PlanInfo:
    optimised = segment.steps[0].node.graph if segment.steps else segment.traced
    unfused = declined_fusions(optimised)
    merged = _merged_nodes(segment)
    steps = [
        StepInfo(
            step.implementation,
            ops_of(step),
            [sample(length) for length in step.node.outputs[0].shape],
            list(dict.fromkeys(node for origin in step.origin for node in (*merged[origin], origin))),
            step.kernel != "numpy",
            unfused.get(step.node),
            [] if step.implementation == "copy" else list(step.declined),
        )
        for step in segment.steps
    ]
    slots = [Slot(slot.first, slot.last, slot.sample_offset, sample(slot.nbytes)) for slot in segment.arena.slots]
    top = max((slot.offset + slot.nbytes for slot in slots), default=0)
    return PlanInfo(steps, top, live_peak(segment.arena.slots), slots, (segment.traced, optimised))


def _merged_nodes(segment: Segment) -> dict[Origin, list[Origin]]:
    """For each of the model's nodes that a step is named for, those before it that a rewrite merged into it."""
    named = {origin for step in segment.steps for origin in step.origin}
    merged: dict[Origin, list[Origin]] = defaultdict(list)
    heirs: dict[Node, Origin] = {}
    for node in reversed(segment.traced.live_nodes()):
        if heir := next((origin for origin in node.origin if origin in named), heirs.get(node)):
            heirs.update((x.node, heir) for x in node.inputs)
            if node.inputs and not isinstance(node.op, View | Reshape):
                merged[heir][:0] = [origin for origin in node.origin if origin not in named]
    return merged


def ops_of(step: Step) -> str:
    return " > ".join(node.op.name for node in (*step.nested, step.node))


def _contents(source: Source, traced: Iterable[Graph]) -> tuple[list[Data], list[str]]:
    """The constants and the operations, as the file has them if there is one."""
    if isinstance(source, OnnxSource):
        nodes = list(source.document.body.all_nodes())
        constants = [value for node in nodes for value in node.attributes.values() if isinstance(value, Data)]
        return constants, [node.operator for node in nodes if node.operator != "Constant"]
    ops = [node.op for graph in traced for node in graph.live_nodes()]
    constants = [op.data for op in ops if isinstance(op, Constant)]
    return constants, [op.name for op in ops if not isinstance(op, Constant | Input)]
