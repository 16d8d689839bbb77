"""From a traced graph to a plan for an OpenCL device."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Graph, Node
from graphexec.opencl.arguments import OpenClAssembly
from graphexec.opencl.engine import Rejected
from graphexec.opencl.lowerings import LOWERINGS
from graphexec.opencl.narrowing import narrow_activations
from graphexec.opencl.planner import OpenClPlanner
from graphexec.ops.elementwise import Elementwise
from graphexec.plan.assembly import Lowered
from graphexec.plan.tape import TapeWriter
from graphexec.rewrite import optimise

if TYPE_CHECKING:
    from graphexec.opencl import OpenCl


def has_kernel(node: Node) -> bool:
    """Whether a composite op is better left whole."""
    return isinstance(node.op, Elementwise) or (type(node.op) in LOWERINGS and node.outputs[0].dtype == FLOAT32)


def lower(device: OpenCl, traced: Graph) -> Lowered:
    graph = optimise(traced, has_kernel) if device.rewrites else traced.rebuild()
    with device.engine.held():
        planner = OpenClPlanner(graph, LOWERINGS, device.resources, device.precision, device.engine)
        planner.plan()
    narrow_activations(device.engine, planner.steps)
    tape = TapeWriter([value.shape for value in traced.inputs.values()], graph.scope.guards)
    assembly = OpenClAssembly(planner.steps, tape, len(graph.inputs), device.reuse)
    plan, steps, arena = assembly.finish([value.type for value in graph.outputs.values()])
    try:
        with device.engine.held():
            device.engine.kernels(plan.code)
    except Rejected as rejection:
        warnings.warn(f"slower kernels will run, as {rejection}", RuntimeWarning, stacklevel=1)
        return lower(device, traced)
    return Lowered(plan._replace(holdings=planner.resources.held), steps, arena)
