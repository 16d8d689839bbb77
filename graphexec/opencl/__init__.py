"""OpenCL devices: a lowering for each op, the kernels' templates, and arrays that stay on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphexec.ir.dtypes import Array, DType
from graphexec.opencl.array import DeviceArray, to_device
from graphexec.opencl.driver import devices
from graphexec.opencl.engine import engine_named
from graphexec.opencl.program import Program
from graphexec.opencl.runner import Runner
from graphexec.plan.device import Device, Precision
from graphexec.plan.plan import Plan

if TYPE_CHECKING:
    from graphexec.ir.graph import Graph
    from graphexec.plan.assembly import Lowered

__all__ = ["DeviceArray", "OpenCl", "devices", "to_device"]


class OpenCl(Device):
    def __init__(self, name: str, precision: Precision, rewrites: bool = True, reuse: bool = True) -> None:
        super().__init__(precision, rewrites, reuse)
        self.engine = engine_named(name)

    def hold(self, array: Array) -> DeviceArray:
        with self.engine.held():
            return DeviceArray.holding(self.engine, array)

    def lower(self, traced: Graph) -> Lowered:
        from graphexec.opencl import compiler  # it is slow to import, and a saved plan runs without it

        return compiler.lower(self, traced)

    def link(self, plan: Plan) -> Program:
        with self.engine.held():
            return Program(self.engine, plan)

    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Runner:
        return Runner(self.engine, inputs, outputs, front)
