"""From a traced graph to a plan for the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphexec.cpu.arguments import CpuAssembly
from graphexec.cpu.lower import channel_stats, int8
from graphexec.cpu.lowerings import LOWERINGS
from graphexec.cpu.passes import aliasing, fused_depthwise_block, phases, widening
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import originals
from graphexec.cpu.weights.memory import side_by_side
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Graph, Node
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.functional.counting import Triangle
from graphexec.ops.nchw_norms import NchwNormGradient
from graphexec.ops.ordering import Sort
from graphexec.ops.resample import Pick
from graphexec.plan.assembly import Lowered
from graphexec.plan.tape import TapeWriter
from graphexec.rewrite import optimise

if TYPE_CHECKING:
    from graphexec.cpu.device import Cpu


def has_kernel(node: Node) -> bool:
    """Whether a composite op is better left whole."""
    if isinstance(node.op, Elementwise):
        return node.op.dtype == FLOAT32
    if isinstance(node.op, int8.OPS | Pick | Sort | Triangle):
        return True
    if isinstance(node.op, NchwNormGradient) and not channel_stats.suits_one_kernel(node.op, node.inputs[1]):
        return False  # expanded now, its maths is fused
    return bool(LOWERINGS.get(type(node.op))) and node.outputs[0].dtype == FLOAT32


def lower(cpu: Cpu, traced: Graph) -> Lowered:
    graph = optimise(traced, has_kernel) if cpu.rewrites else traced.rebuild()
    planner = CpuPlanner(graph, LOWERINGS, cpu.resources, cpu.precision, cpu.threads)
    with side_by_side():
        planner.plan()
    steps = widening.drop_unread_copies(planner.steps)
    steps = fused_depthwise_block.fuse(steps, cpu.threads)
    steps = phases.gather(steps, cpu.threads)
    tape = TapeWriter([value.shape for value in traced.inputs.values()], graph.scope.guards)
    assembly = CpuAssembly(steps, tape, len(graph.inputs), cpu.reuse)
    plan, _, arena = assembly.finish([value.type for value in graph.outputs.values()])
    if cpu.precision == "fast":
        originals.spill(traced, plan.weights.values())
    overwritable = aliasing.overwritable_inputs(steps, len(graph.inputs))
    plan = plan._replace(overwritable=overwritable, updates=aliasing.updates(steps), holdings=planner.resources.held)
    return Lowered(plan, steps, arena)
