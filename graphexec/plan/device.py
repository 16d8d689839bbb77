"""What a model asks of a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Literal

from graphexec.plan.compiling import Compiling
from graphexec.plan.resources import Resources

if TYPE_CHECKING:
    from graphexec.disk_cache.shelf import Shelf
    from graphexec.ir.dtypes import Array, DType
    from graphexec.ir.graph import Graph
    from graphexec.plan.assembly import Lowered
    from graphexec.plan.plan import Plan

Precision = Literal["float32", "fast"]


class Device(ABC):
    """One model's use of a device. `rewrites` and `reuse` can be turned off to find a fault."""

    def __init__(self, precision: Precision, rewrites: bool = True, reuse: bool = True) -> None:
        self.precision = precision
        self.rewrites = rewrites
        self.reuse = reuse
        self.resources = Resources()
        self.compiling = Compiling()
        self.shelf: Shelf | None = None  # where its plans are kept on disk

    @property
    @abstractmethod
    def signature(self) -> tuple[object, ...]:
        """What its plans depend on, of the hardware and the options."""

    def exported(self, plan: Plan) -> Any:
        """The plan as plain data on the host, for the cache."""
        return plan._replace(holdings=())

    def imported(self, saved: Any) -> Plan:
        plan: Plan = saved
        return plan

    def hold(self, array: Array) -> Any:
        """`array` where this device's programs read it without a transfer. The caller gives it up."""
        return array

    @abstractmethod
    def lower(self, traced: Graph) -> Lowered:
        """Rewrite the graph, choose its kernels and pack its weights."""

    @abstractmethod
    def link(self, plan: Plan) -> Any:
        """The program: a plan with this process's addresses in it."""

    @abstractmethod
    def runner(self, inputs: dict[str, DType], outputs: tuple[str, ...], front: Any) -> Any:
        """It offers what _kernels/runtime/runner.pyi does, and runs this device's programs."""
