"""The CPU as a device: from a traced graph to a program that the native executor runs."""

from typing import Any

from graphexec._kernels.runtime.frame import Program
from graphexec._kernels.runtime.runner import Runner
from graphexec.cpu.lower import int8
from graphexec.cpu.lowerings import LOWERINGS
from graphexec.cpu.passes import fused_depthwise_block, phases
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.program import assemble
from graphexec.cpu.threads import thread_count
from graphexec.cpu.weights.memory import side_by_side
from graphexec.ir.dtypes import FLOAT32, DType
from graphexec.ir.graph import Graph, Node
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.resample import Pick
from graphexec.plan.lowering import Precision
from graphexec.plan.resources import Resources
from graphexec.plan.tape import TapeWriter
from graphexec.rewrite import optimise


def has_kernel(node: Node) -> bool:
    """Whether a composite op is better left whole."""
    if isinstance(node.op, Elementwise):
        return node.op.dtype == FLOAT32
    if isinstance(node.op, int8.OPS | Pick):
        return True
    return bool(LOWERINGS.get(type(node.op))) and node.outputs[0].dtype == FLOAT32


class Cpu:
    """One model's use of the CPU. `rewrites` and `reuse` can be turned off to find a fault."""

    def __init__(self, precision: Precision, threads: int | None, rewrites: bool = True, reuse: bool = True) -> None:
        self.precision, self.threads = precision, thread_count(threads)
        self.rewrites, self.reuse = rewrites, reuse
        self.resources = Resources()

    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Runner:
        return Runner(tuple(inputs), tuple(inputs.values()), outputs, front, self.threads)

    def compile(self, traced: Graph) -> Program:
        graph = optimise(traced, has_kernel) if self.rewrites else traced.rebuild()
        planner = CpuPlanner(graph, LOWERINGS, self.resources, self.precision, self.threads)
        with side_by_side():
            planner.plan()
        steps = phases.gather(fused_depthwise_block.fuse(planner.steps, self.threads), self.threads)
        tape = TapeWriter([value.shape for value in traced.inputs.values()], graph.scope.guards)
        outputs = [value.type for value in graph.outputs.values()]
        return assemble(steps, tape, len(graph.inputs), outputs, self.reuse)
