"""A whole call: check the inputs, find a program, move what is on the host, run."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir.dtypes import Array, DType
from graphexec.opencl.array import DeviceArray
from graphexec.opencl.engine import Engine
from graphexec.opencl.program import Frame, OpenClProgram
from graphexec.plan.cache import PlanCache, Shapes


class Runner:
    """Runs one choice of outputs of one model. The outputs stay on the device if any input is there."""

    def __init__(self, engine: Engine, inputs: Mapping[str, DType], outputs: tuple[str, ...], front: Any) -> None:
        self._plans = PlanCache(front)
        self._engine = engine
        self._inputs = inputs
        self._outputs = outputs
        self._front = front
        self._latest: tuple[Shapes, Frame] | None = None
        self._arena: Any = None

    @property
    def programs(self) -> list[OpenClProgram]:
        return self._plans.programs

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._outputs, self.execute(self._front.ordered(feeds)), strict=True))

    def execute(
        self,
        inputs: Iterable[Any],
        into: Iterable[Any] | None = None,
        scratchpad: Any = None,
        times: Array | None = None,
    ) -> list[Any]:
        """As on the CPU, but any of `into` may be None or an input, and only a `scratchpad` on the device serves."""
        engine = self._engine
        given = self._checked(inputs)
        frame = self._frame(given)
        with engine.held():
            targets = [None] * len(frame.outputs) if into is None else self._checked_outputs(list(into), frame)
            sources = [x if type(x) is DeviceArray else DeviceArray.holding(engine, x) for x in given]
            results = [
                x if type(x) is DeviceArray and x not in sources else DeviceArray(engine, *type_)
                for x, type_ in zip(targets, frame.outputs, strict=True)
            ]
            memories = [self._arena_for(frame, scratchpad), *(array.memory for array in (*sources, *results))]
            frame.program.run(frame, memories, times)
            stays = any(type(x) is DeviceArray for x in given)
            outputs = [self._delivered(*pair, stays) for pair in zip(results, targets, strict=True)]
            engine.queue.finish()
        return outputs

    def prepare(self, inputs: Iterable[Any]) -> tuple[OpenClProgram, int]:
        """The program for these inputs, and the bytes of scratchpad that it needs for them."""
        frame = self._frame(self._checked(inputs), waits=True)
        return frame.program, frame.arena_bytes

    def _checked(self, inputs: Iterable[Any]) -> list[Any]:
        arrays = list(inputs)
        if len(arrays) != len(self._inputs):
            raise ArgumentError(f"expected {len(self._inputs)} inputs, got {len(arrays)}")
        for index, (name, dtype) in enumerate(self._inputs.items()):
            if type(arrays[index]) is not DeviceArray:
                arrays[index] = self._front.converted(index, arrays[index])
            elif self._own(name, arrays[index]).dtype != dtype:
                raise DTypeError(f'input "{name}": expected {dtype}, got {arrays[index].dtype}')
        return arrays

    def _checked_outputs(self, into: list[Any], frame: Frame) -> list[Any]:
        if len(into) != len(self._outputs):
            raise ArgumentError(f"expected {len(self._outputs)} outputs, got {len(into)}")
        for name, array, (shape, dtype) in zip(self._outputs, into, frame.outputs, strict=True):
            if array is None:
                continue
            if type(array) is DeviceArray:
                self._own(name, array)
            elif not (isinstance(array, np.ndarray) and array.flags.carray):
                raise ArgumentError(f'"{name}": expected a writable, aligned, C-contiguous array')
            if (array.shape, array.dtype) != (shape, dtype):
                got = f"{array.dtype} of shape {array.shape}"
                raise ShapeError(f'output "{name}": expected {dtype} of shape {shape}, got {got}')
        return into

    def _own(self, name: str, array: DeviceArray) -> DeviceArray:
        if array.engine is not self._engine:
            raise ArgumentError(f'"{name}" is on another device')
        return array

    def _frame(self, inputs: list[Any], waits: bool = False) -> Frame:
        shapes = [array.shape for array in inputs]
        latest = self._latest
        if latest is None or latest[0] != shapes or not latest[1].suits:
            latest = self._latest = shapes, self._plans.find(shapes, OpenClProgram.bind, waits)
        return latest[1]

    def _arena_for(self, frame: Frame, scratchpad: Any) -> Any:
        if type(scratchpad) is DeviceArray:
            if self._own("scratchpad", scratchpad).nbytes < frame.arena_bytes:
                raise ArgumentError(
                    f'"scratchpad": expected at least {frame.arena_bytes} bytes, got {scratchpad.nbytes}'
                )
            return scratchpad.memory
        if self._arena is None or self._arena.size < frame.arena_bytes:
            room = frame.arena_bytes // 4 if self._arena else 0  # sizes that grew once will grow again
            room = min(room, max(self._engine.most_bytes - frame.arena_bytes, 0))
            self._arena = None
            self._arena = self._engine.allocate(frame.arena_bytes + room)
        return self._arena

    def _delivered(self, result: DeviceArray, target: Any, stays: bool) -> Any:
        if type(target) is DeviceArray:
            target.memory = result.memory  # one that was also an input trades its memory, so nothing is overwritten
            return target
        if target is None and stays:
            return result
        return self._engine.queue.download(
            np.empty(result.shape, result.dtype) if target is None else target, result.memory
        )
