"""The CPU as a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphexec._kernels import TIER
from graphexec._kernels.runtime import cpu_info
from graphexec._kernels.runtime.frame import Program
from graphexec._kernels.runtime.runner import Runner
from graphexec.cpu.program import link
from graphexec.cpu.threads import thread_count
from graphexec.ir.dtypes import DType
from graphexec.plan.cache import PlanCache
from graphexec.plan.device import Device, Precision
from graphexec.plan.plan import Plan

if TYPE_CHECKING:
    from graphexec.ir.graph import Graph
    from graphexec.plan.assembly import Lowered


class Cpu(Device):
    def __init__(self, precision: Precision, threads: int | None, rewrites: bool = True, reuse: bool = True) -> None:
        super().__init__(precision, rewrites, reuse)
        self.threads = thread_count(threads)

    @property
    def signature(self) -> tuple[object, ...]:
        facts = {name: value for name, value in vars(cpu_info).items() if name.isupper() and name[0] != "_"}
        facts["FEATURES"] = sorted(cpu_info.FEATURES)
        return TIER.name, facts, self.precision, self.threads, self.rewrites, self.reuse

    def lower(self, traced: Graph) -> Lowered:
        from graphexec.cpu import compiler  # it is slow to import, and a saved plan runs without it

        return compiler.lower(self, traced)

    def link(self, plan: Plan) -> Program:
        return link(plan)

    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Runner:
        return Runner(tuple(inputs), tuple(inputs.values()), outputs, front, PlanCache(front), self.threads)
