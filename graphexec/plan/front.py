"""What a runner asks Python for, when a call is not like those before it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from graphexec.errors import DeviceError, OutOfMemoryError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.ir.source import Source, trace
from graphexec.plan import feeds as feeding
from graphexec.plan import verbose
from graphexec.plan.cache import Shapes
from graphexec.plan.device import Device

if TYPE_CHECKING:
    from graphexec.ir.graph import Graph


class Front:
    def __init__(self, source: Source, device: Device, outputs: tuple[str, ...]) -> None:
        self.compiling = device.compiling
        self._source = source
        self._device = device
        self._outputs = outputs
        self._inputs = tuple(source.inputs)
        self._shelf = None
        if device.shelf and (variant := getattr(source, "variant", None)) is not None:
            self._shelf = device.shelf.within(device.signature, variant, outputs)
        self._recalled: set[str] = set()

    def ordered(self, feeds: Mapping[str, Any]) -> list[Any]:
        return feeding.ordered(self._inputs, feeds)

    def converted(self, index: int, value: Any) -> Array:
        return feeding.converted(self._inputs[index], value)

    def recall(self) -> list[Any]:
        """The programs of the plans on disk that are new to this runner."""
        start = time.perf_counter()
        found = self._shelf.load_plans(self._recalled) if self._shelf else []
        programs = [program for name, saved in found if (program := self._linked(name, saved))]
        if programs and verbose.is_on():
            verbose.say("cache", f"{len(programs)} of its plans", time.perf_counter() - start)
        return programs

    def compile(self, shapes: Shapes) -> Any:
        feeding.check_shapes(self._inputs, shapes)
        start = time.perf_counter()
        try:
            plan = self._device.lower(self._trace(shapes)).plan
            saved = self._shelf and self._shelf.save_plan(self._device.exported(plan), shapes)
            program = (saved and self._linked(*saved)) or self._device.link(plan)  # the saved weights are shared
        except MemoryError as error:
            raise OutOfMemoryError(str(error) or "the model does not fit in memory") from None
        if verbose.is_on():
            verbose.say("plan", verbose.shapes_text(shapes), time.perf_counter() - start)
        return program

    def _linked(self, name: str, saved: Any) -> Any:
        self._recalled.add(name)
        with contextlib.suppress(DeviceError):  # a driver may refuse its own binaries
            return self._device.link(self._device.imported(saved))
        return None

    def _trace(self, shapes: Shapes) -> Graph:
        try:
            return trace(self._source, shapes, self._outputs)
        except ShapeError as error:
            feeding.check_named_sizes(self._inputs, shapes)
            given = ", ".join(f'"{info.name}" {shape}' for info, shape in zip(self._inputs, shapes, strict=True))
            raise ShapeError(f"{error}, for inputs {given}" if 0 < len(shapes) < 8 else str(error)) from None
