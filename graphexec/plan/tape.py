"""Compiles guards and symbolic sizes to a tape of checked int64 operations, which runs natively on each new shape."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphexec._kernels.runtime.tape import Opcode
from graphexec.ir.dtypes import Array
from graphexec.ir.size import Atom, Dim, Guard, Monomial, Size

_REQUIRE = {"==": Opcode.REQUIRE_EQUAL, "!=": Opcode.REQUIRE_UNEQUAL, ">=": Opcode.REQUIRE_AT_LEAST}


class TapeWriter:
    """Hands out a register for each size. Nothing is computed twice."""

    def __init__(self, input_shapes: Sequence[Sequence[Dim]], guards: Iterable[Guard]) -> None:
        """`input_shapes` are as traced: each size is a number, or a symbol of its own."""
        key = [entry for shape in input_shapes for entry in (len(shape), *shape)]
        self._key_length = len(key)
        self._initial = [0] * len(key)
        self._code: list[tuple[int, int, int, int]] = []
        self._known: dict[object, int] = {}
        for register, entry in enumerate(key):
            if isinstance(entry, Size) and entry.terms[0][0][0] not in self._known:
                self._known[entry.terms[0][0][0]] = register
            else:
                self._code.append((Opcode.REQUIRE_EQUAL, 0, register, self.register(entry)))
        shortfalls = []
        for size, relation in guards:
            if relation in _REQUIRE:
                self._code.append((_REQUIRE[relation], 0, self.register(size), self.register(0)))
            else:
                shortfalls.append(-size)
        self.misfit = self.maximum(map(self.register, shortfalls))  # positive where only a preference fails

    def register(self, size: Dim) -> int:
        if size not in self._known:
            if isinstance(size, int):
                self._known[size] = self._new_register(size)
            else:
                self._known[size] = self._fold(Opcode.ADD, [self._term(*term) for term in size.terms])
        return self._known[size]

    def blank(self) -> int:
        """A register that linking fills."""
        return self._new_register(0)

    def add(self, left: int, right: int) -> int:
        """The register for the sum of two registers."""
        if self.register(0) in (left, right):
            return right if left == self.register(0) else left
        return self._fold(Opcode.ADD, [left, right])

    def maximum(self, registers: Iterable[int]) -> int:
        return self._fold(Opcode.MAXIMUM, sorted(set(registers)) or [self.register(0)])

    def finish(self) -> tuple[Array, Array, int]:
        """What a `Tape` is made of: the registers' first values, the operations and the length of the key."""
        return np.array([*self._initial, 0], np.int64), np.array(self._code, np.int64).reshape(-1, 4), self._key_length

    def _term(self, monomial: Monomial, coefficient: int) -> int:
        scale = [] if coefficient == 1 and monomial else [self.register(coefficient)]
        return self._fold(Opcode.MULTIPLY, [*map(self._atom, monomial), *scale])

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self._known[atom]
        operands = [self.register(operand) for operand in atom.operands]
        if atom.kind == "calculation":
            return self._fold(Opcode[atom.name], operands)
        return (
            self._fold(Opcode.FLOOR_DIVIDE, operands)
            if atom.kind == "quotient"
            else self.maximum([*operands, self.register(0)])
        )

    def _fold(self, opcode: int, registers: list[int]) -> int:
        result = registers[0]
        for register in registers[1:]:
            key = (opcode, result, register)
            if key not in self._known:
                self._known[key] = self._new_register(0)
                self._code.append((opcode, self._known[key], result, register))
            result = self._known[key]
        return result

    def _new_register(self, value: int) -> int:
        self._initial.append(max(-(2**63), min(value, 2**63 - 1)))  # a size that large then fails as an overflow
        return len(self._initial) - 1
