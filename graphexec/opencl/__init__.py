"""OpenCL devices: a lowering for each op, the kernels' templates, and arrays that stay on the device."""

import warnings
from typing import Any

from graphexec.ir.dtypes import FLOAT32, DType
from graphexec.ir.graph import Graph, Node
from graphexec.opencl.array import DeviceArray, to_device
from graphexec.opencl.driver import devices
from graphexec.opencl.engine import Rejected, engine_named
from graphexec.opencl.lowerings import LOWERINGS
from graphexec.opencl.planner import OpenClPlanner
from graphexec.opencl.program import Program
from graphexec.opencl.runner import Runner
from graphexec.ops.elementwise import Elementwise
from graphexec.plan.lowering import Precision
from graphexec.plan.resources import Resources
from graphexec.plan.tape import TapeWriter
from graphexec.rewrite import optimise

__all__ = ["DeviceArray", "OpenCl", "devices", "to_device"]


def has_kernel(node: Node) -> bool:
    """Whether a composite op is better left whole."""
    return isinstance(node.op, Elementwise) or (type(node.op) in LOWERINGS and node.outputs[0].dtype == FLOAT32)


class OpenCl:
    """One model's use of a device. `rewrites` and `reuse` can be turned off to find a fault."""

    def __init__(self, name: str, precision: Precision, rewrites: bool = True, reuse: bool = True) -> None:
        self.engine, self.precision = engine_named(name), precision
        self.rewrites, self.reuse = rewrites, reuse
        self.resources = Resources()

    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Runner:
        return Runner(self.engine, inputs, outputs, front)

    def compile(self, traced: Graph) -> Program:
        graph = optimise(traced, has_kernel) if self.rewrites else traced.rebuild()
        with self.engine.held():
            planner = OpenClPlanner(graph, LOWERINGS, self.resources, self.precision, self.engine)
            planner.plan()
            tape = TapeWriter([value.shape for value in traced.inputs.values()], graph.scope.guards)
            outputs = [value.type for value in graph.outputs.values()]
            try:
                return Program(self.engine, planner.steps, tape, len(graph.inputs), outputs, self.reuse)
            except Rejected as rejection:
                warnings.warn(f"slower kernels will run, as {rejection}", RuntimeWarning, stacklevel=1)
                return self.compile(traced)
