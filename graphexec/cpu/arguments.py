"""Writes the steps' arguments as the structs that the kernels declare."""

import struct
from collections.abc import Sequence
from typing import Any

from graphexec._kernels.elementwise.operations import OPERATIONS
from graphexec._kernels.layouts import LAYOUTS
from graphexec._kernels.runtime.frame import Base
from graphexec.ir.size import Size
from graphexec.plan.arguments import Struct
from graphexec.plan.memory import Arena
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Tensor


class ArgumentWriter:
    """One block of 8-byte words. What depends on sizes or addresses becomes a patch: (word, register, base)."""

    def __init__(self, tape: TapeWriter, arena: Arena, inputs: int) -> None:
        self.words: list[int] = [0]
        self.patches: list[tuple[int, int, int]] = []
        self._tape, self._arena, self._inputs = tape, arena, inputs

    def append(self, type_: str, items: Sequence[Any]) -> int:
        """Write an array, and return its first word."""
        start = len(self.words)
        stride = LAYOUTS[type_][0] if type_ in LAYOUTS else 1
        self.words += [0] * (stride * len(items))
        for index, item in enumerate(items):
            self._write(start + index * stride, type_, item)
        return start

    def _write(self, word: int, type_: str, item: Any) -> None:
        if type_ == "double":
            self.words[word] = struct.unpack("q", struct.pack("d", item))[0]
        elif isinstance(item, int):
            self.words[word] = item
        elif isinstance(item, Size):
            self.patches.append((word, self._tape.register(item), Base.NUMBER))
        elif isinstance(item, Tensor):
            self._write_address(word, item)
        elif isinstance(item, str):
            self.words[word] = OPERATIONS[item]
        elif type_ in LAYOUTS:
            assert type(item).__name__ == type_, f"expected {type_}, got {item}"
            fields = LAYOUTS[type_][1]
            for name, value in vars(item).items():
                self._write(word + fields[name][0], fields[name][1], value)
        elif item:
            start = self.append(type_.removesuffix("*"), [item] if isinstance(item, Struct) else item)
            self.patches.append((word, self._tape.register(8 * start), Base.ARGUMENTS))

    def _write_address(self, word: int, tensor: Tensor) -> None:
        buffer, offset = tensor.buffer, tensor.offset * tensor.dtype.itemsize
        if buffer.home == "resource":
            self._write(word, "Int", offset + buffer.resource.__array_interface__["data"][0])
        elif buffer.home == "arena":
            register = self._tape.add(self._tape.register(offset), self._arena.offsets[buffer])
            self.patches.append((word, register, Base.ARENA))
        else:
            base = Base.TENSORS + buffer.index + (self._inputs if buffer.home == "output" else 0)
            self.patches.append((word, self._tape.register(offset), base))
