"""Sizes that vary: canonical integer polynomials over symbols, and the guards that decisions leave behind.

There is no prover. What algebra cannot settle is answered from each symbol's sample value and recorded
as a guard, and a plan runs only on inputs that pass its guards.
"""

from __future__ import annotations

import math
import numbers
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, NoReturn, TypeAlias

from graphexec.errors import DTypeError, ShapeError
from graphexec.ir.callers import by_spelling

Relation: TypeAlias = Literal["==", "!=", ">=", "preferably >="]


class Guard(NamedTuple):
    """`size relation 0` holds."""

    size: Size
    relation: Relation

    def holds(self, value_of: Callable[[Atom], int]) -> bool:
        margin = sample(substitute(self.size, value_of))
        return {"==": margin == 0, "!=": margin != 0, ">=": margin >= 0}[self.relation]


class Scope:
    """The symbols of one graph, and all that has been assumed about them.

    A provisional scope belongs to a graph that is being built by hand. Its samples stand for no real
    input, so clamps stay symbolic, and its checks are made again when the graph is compiled.
    """

    is_asked_by_user: Callable[[], bool] | None = None  # for a scope whose sizes users hold; see callers.py

    def __init__(self, provisional: bool = False) -> None:
        self.provisional = provisional
        self.guards: dict[Guard, None] = {}
        self._atoms: dict[object, Atom] = {}
        self._aliases: dict[Atom, Dim] = {}
        # Every layer of a model does the same arithmetic. Terms are the keys, since they hash without a call to Python.
        self._resolved: dict[Terms, Dim] = {}
        self._sums: dict[tuple[Terms, Terms], Dim] = {}
        self._products: dict[tuple[Terms, Terms], Dim] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Pickled sizes keep their spelling, and nothing that was assumed about them."""
        return Scope, (self.provisional,)

    def symbol(self, name: str, sample: int) -> Size:
        """The non-negative size called `name`."""
        return self.atom("symbol", name, (), sample)

    def atom(self, kind: str, name: str, operands: Shape, sample: int) -> Size:
        key = (kind, name, operands)
        if key not in self._atoms:
            self._atoms[key] = Atom(self, len(self._atoms), kind, name, operands, sample)
        return Size((((self._atoms[key],), 1),))

    def resolve(self, size: Size) -> Dim:
        if (resolved := self._resolved.get(size.terms)) is None:
            resolved = self._resolved[size.terms] = substitute(size, self._alias_of)
        return resolved

    def add(self, a: Terms, b: Terms) -> Dim:
        if (result := self._sums.get((a, b))) is None:
            result = self._sums[a, b] = _collect(a + b)
        return result

    def multiply(self, a: Terms, b: Terms) -> Dim:
        if (result := self._products.get((a, b))) is None:
            terms = ((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)
            result = self._products[a, b] = _collect(terms)
        return result

    def assume(self, size: Size, relation: Relation) -> None:
        if self.provisional:
            return
        self.guards[Guard(size, relation)] = None
        if relation == "==" and (solution := _solve(size)):
            self._aliases[solution[0]] = solution[1]
            self._resolved.clear()

    def _alias_of(self, symbol: Atom) -> Dim:
        return resolve(self._aliases[symbol]) if symbol in self._aliases else Size((((symbol,), 1),))


class Atom:
    """A factor that algebra cannot open: a `symbol`, floor `quotient`, `calculation`, or the `ramp` max(size, 0)."""

    __slots__ = ("kind", "name", "operands", "sample", "scope", "serial")

    def __init__(self, scope: Scope, serial: int, kind: str, name: str, operands: Shape, sample: int) -> None:
        self.scope = scope
        self.serial = serial
        self.kind = kind
        self.name = name
        self.operands = operands
        self.sample = sample

    def __reduce__(self) -> tuple[object, ...]:
        return Scope.atom, (self.scope, self.kind, self.name, self.operands, self.sample)  # gives a Size

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        if self.kind == "quotient":
            return "(({}) // ({}))".format(*self.operands)
        if self.kind == "calculation":
            return "{}({}, {})".format(self.name.lower(), *self.operands)
        return f"max({self.operands[0]}, 0)" if self.kind == "ramp" else self.name


class Size:
    """A polynomial that is not constant. `==` compares spellings; `equal` and `less` compare values.

    To a user's own code it acts as its value: `==` is `equal`, and a hash, an index or a string fixes it.
    """

    __slots__ = ("_hash", "sample", "scope", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.scope: Scope = terms[-1][0][0].scope
        self.sample = sum(factor * math.prod([atom.sample for atom in monomial]) for monomial, factor in terms)
        self._hash = hash(terms)

    def __reduce__(self) -> tuple[object, ...]:
        return _sum_of_products, (self.terms,)

    def __hash__(self) -> int:
        return hash(self.__index__()) if self.scope.is_asked_by_user and self._is_a_number_to_user() else self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size) and self.terms == other.terms:
            return True
        is_asked = self.scope.is_asked_by_user
        return is_asked is not None and is_asked() and self._has_value(other)

    @by_spelling
    def _has_value(self, other: object) -> bool:
        if isinstance(other, Size):
            return other.scope is self.scope and equal(self, other)
        return isinstance(other, numbers.Real) and other % 1 == 0 and equal(self, int(float(other)))

    def _is_a_number_to_user(self) -> bool:
        is_asked = self.scope.is_asked_by_user
        return is_asked is not None and is_asked() and not self.scope.provisional

    def __index__(self) -> int:
        if not self._is_a_number_to_user():
            raise DTypeError(f"expected an integer, got the size {self}, which varies")
        return by_spelling(specialise)(self)

    def __str__(self) -> str:
        return str(self.__index__()) if self._is_a_number_to_user() else repr(self)

    def __bool__(self) -> NoReturn:
        raise ShapeError(f"the size {self} is known only at run time, so it has no truth value")

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self.scope.add(self.terms, (((), other),)) if other else self
        return self.scope.add(self.terms, other.terms) if isinstance(other, Size) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else self.scope.multiply(self.terms, (((), other),))
        return self.scope.multiply(self.terms, other.terms) if isinstance(other, Size) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    @by_spelling
    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other) if isinstance(other, int | Size) else NotImplemented

    @by_spelling
    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    @by_spelling
    def __repr__(self) -> str:
        products = ("*".join(map(str, m if c == 1 and m else (c, *m))) for m, c in reversed(self.terms))
        return " + ".join(products).replace("+ -", "- ")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # each with its coefficient


def _sum_of_products(terms: Iterable[tuple[Iterable[Dim], int]]) -> Dim:
    return sum(product(factors) * coefficient for factors, coefficient in terms)


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else (((), size),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted((term for term in sums.items() if term[1]), key=lambda term: (len(term[0]), term[0]))
    if not kept:
        return 0
    return Size(tuple(kept)) if kept[-1][0] else kept[0][1]


def _divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Size):
        exact = _divide_exactly(dividend, divisor)
        return _quotient(divisor.scope, dividend, divisor) if exact is None else exact
    if divisor == 0:
        return 0  # an empty tensor split into parts of size 0
    if divisor < 0:
        return _divide(-dividend, -divisor)
    whole = _collect((m, c // divisor) for m, c in _terms(dividend))
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    return whole + _quotient(rest.scope, _collect((m, c // common) for m, c in rest.terms), divisor // common)


def _divide_exactly(dividend: Dim, divisor: Size) -> Dim | None:
    """Polynomial long division; None if it leaves a remainder."""
    leading, scale = divisor.terms[-1]
    result: Dim = 0
    while dividend != 0:
        monomial, coefficient = _terms(dividend)[-1]
        if coefficient % scale or any(monomial.count(atom) < leading.count(atom) for atom in leading):
            return None
        factors = list(monomial)
        for atom in leading:
            factors.remove(atom)
        term = _collect([(tuple(factors), coefficient // scale)])
        result, dividend = result + term, dividend - term * divisor
    return result


def _quotient(scope: Scope, dividend: Dim, divisor: Dim) -> Size:
    return scope.atom("quotient", "", (dividend, divisor), sample(dividend) // (sample(divisor) or 1))


def _solve(zero: Size) -> tuple[Atom, Dim] | None:
    """A symbol and its value when `zero` is 0; preferably the newest whose value is plainly non-negative."""
    solutions = []
    for monomial, coefficient in reversed(zero.terms):
        if len(monomial) == 1 and monomial[0].kind == "symbol" and abs(coefficient) == 1:
            value = Size(((monomial, 1),)) - zero * coefficient
            if monomial[0] not in symbols(value):
                solutions.append((monomial[0], value))
    return max(solutions, key=lambda solution: _is_nonnegative(solution[1]), default=None)


def _vanishing_factor(zero: Size) -> Size:
    """`zero` without the factors that its terms share and that are not 0, so that 9*b*d - 576*b can be solved for d."""
    shared = {atom for atom in zero.terms[0][0] if atom.sample and all(atom in monomial for monomial, _ in zero.terms)}
    common = math.gcd(*(coefficient for _, coefficient in zero.terms))
    factor = _divide_exactly(zero, Size(((tuple(sorted(shared)), common),))) if shared else zero // common
    assert isinstance(factor, Size)
    return factor


def _is_nonnegative(size: Dim) -> bool:
    return all(coefficient >= 0 and all(map(_is_nonnegative_atom, atoms)) for atoms, coefficient in _terms(size))


def _is_nonnegative_atom(atom: Atom) -> bool:
    return all(map(_is_nonnegative, atom.operands)) if atom.kind == "quotient" else atom.kind != "calculation"


def symbols(size: Dim) -> Iterator[Atom]:
    for monomial, _ in _terms(size):
        for atom in monomial:
            if atom.kind == "symbol":
                yield atom
            for operand in atom.operands:
                yield from symbols(operand)


def substitute(size: Dim, value_of: Callable[[Atom], Dim]) -> Dim:
    """`size` with each symbol replaced."""

    def factor(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return value_of(atom)
        operands = [substitute(operand, value_of) for operand in atom.operands]
        if atom.kind == "calculation":
            return calculate(atom.name, *operands)
        return _divide(*operands) if atom.kind == "quotient" else maximum(operands[0], 0)

    return _sum_of_products((map(factor, monomial), coefficient) for monomial, coefficient in _terms(size))


def sample(size: Dim) -> int:
    """The value at the sample inputs. It leaves no guard: use it to judge profit, never correctness."""
    return size if isinstance(size, int) else size.sample


def resolve(size: Dim) -> Dim:
    """`size` in the fewest symbols that the guards so far allow."""
    return size.scope.resolve(size) if isinstance(size, Size) else size


def equal(a: Dim, b: Dim) -> bool:
    """Whether a == b, under a guard if need be."""
    if a == b:
        return True
    gap = resolve(a - b)
    if isinstance(gap, int):
        return gap == 0
    if _is_nonnegative(gap - 1) or _is_nonnegative(-gap - 1):
        return False
    holds = sample(gap) == 0
    gap.scope.assume(_vanishing_factor(gap) if holds else gap, "==" if holds else "!=")
    if holds and 1 in (resolve(a), resolve(b)) and not gap.scope.provisional:
        for symbol in list(symbols(resolve(gap))):  # whatever broadcasts knows a 1 by its spelling, which this gives it
            specialise(Size((((symbol,), 1),)))
    return holds


def less(a: Dim, b: Dim) -> bool:
    """Whether a < b, under a guard if need be."""
    gap = resolve(a - b)
    holds = sample(gap) < 0
    margin = -gap - 1 if holds else gap
    if isinstance(margin, Size) and not _is_nonnegative(margin):
        margin.scope.assume(margin, ">=")
    return holds


def likely_less(a: Dim, b: Dim) -> bool:
    """Whether a < b at the samples, for a choice that is right either way. Sizes that disagree earn a better plan."""
    gap = resolve(a - b)
    holds = sample(gap) < 0
    margin = -gap - 1 if holds else gap
    if isinstance(margin, Size) and not _is_nonnegative(margin):
        margin.scope.assume(margin, "preferably >=")
    return holds


def maximum(a: Dim, b: Dim) -> Dim:
    """Where the samples tie, the guard is that `a` stays the larger."""
    gap = resolve(a - b)
    if _is_nonnegative(-gap):
        return b
    if isinstance(gap, Size) and gap.scope.provisional and not _is_nonnegative(gap):
        return b + gap.scope.atom("ramp", "", (gap,), max(sample(gap), 0))
    return b if less(a, b) else a


def minimum(a: Dim, b: Dim) -> Dim:
    return -maximum(-a, -b)


def calculate(opcode: str, a: Dim, b: Dim = 0) -> Dim:
    """One of the tape's operations on doubles, in which a size stands for a double's bits."""
    from graphexec._kernels.runtime import tape  # the build imports this module before there are kernels

    result: int = tape.calculate(tape.Opcode[opcode], sample(a), sample(b))
    varying = [operand for operand in (a, b) if isinstance(operand, Size)]
    return varying[0].scope.atom("calculation", opcode, (a, b), result) if varying else result


def bits_of(number: float) -> int:
    """A constant for `calculate`."""
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


def specialise(size: Dim) -> int:
    """The value of `size`, which a guard then holds fixed."""
    if isinstance(size, Size) and size.scope.provisional:
        raise ShapeError(f"expected a fixed size, got {size}")
    value = sample(size)
    equal(size, value)
    return value


def product(sizes: Iterable[Dim]) -> Dim:
    return math.prod(sizes)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def is_static(sizes: Iterable[Dim]) -> bool:
    return Size not in map(type, sizes)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcast. Two sizes that are both 1 by chance are taken as equal, which is the wider guard."""
    distinct = set(filter(None, shapes))
    if len(distinct) == 1:
        return tuple(map(resolve, *distinct))
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            current = result[axis]
            if current == 1:
                result[axis] = size
            elif size != 1 and not equal(current, size) and not equal(size, 1):
                if not equal(current, 1):
                    raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
                result[axis] = size
    return tuple(map(resolve, result))
