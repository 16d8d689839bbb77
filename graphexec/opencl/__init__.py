"""OpenCL devices: a lowering for each op, the kernels' templates, and arrays that stay on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.ir.dtypes import UINT8, Array, DType
from graphexec.opencl.array import DeviceArray, to_device
from graphexec.opencl.driver import devices
from graphexec.opencl.engine import engine_named
from graphexec.opencl.program import OpenClProgram
from graphexec.opencl.runner import Runner
from graphexec.plan.device import Device, Precision
from graphexec.plan.plan import Plan
from graphexec.plan.resources import Holdings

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

    @property
    def signature(self) -> tuple[object, ...]:
        return self.engine.signature, self.precision, self.rewrites, self.reuse

    def exported(self, plan: Plan) -> Any:
        """With the driver's binaries, and with the weights as arrays."""
        engine = self.engine
        with engine.held():
            weights = {
                register: None
                if memory is engine.fault
                else engine.queue.download(np.empty(memory.size, UINT8), memory)
                for register, memory in plan.weights.items()
            }
            return plan._replace(weights=weights, holdings=()), [engine.binary(source) for source in plan.code]

    def imported(self, saved: Any) -> Plan:
        plan: Plan = saved[0]
        engine = self.engine
        holdings = Holdings(self.resources)

        def uploaded(array: Array) -> Any:
            """The resource keeps the array, so that no other takes its address."""
            return holdings.get((array.ctypes.data, array.nbytes), lambda: (engine.holding(array), array))[0]

        with engine.held():
            engine.adopt(dict(zip(plan.code, saved[1], strict=True)))
            weights = {register: engine.fault if x is None else uploaded(x) for register, x in plan.weights.items()}
        return plan._replace(weights=weights, holdings=holdings.held)

    def lower(self, traced: Graph) -> Lowered:
        from graphexec.opencl import compiler  # it is slow to import, and a saved plan runs without it

        return compiler.lower(self, traced)

    def link(self, plan: Plan) -> OpenClProgram:
        with self.engine.held():
            return OpenClProgram(self.engine, plan)

    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Runner:
        return Runner(self.engine, inputs, outputs, front)
