"""The tape computes what Python would, and stops at a guard or an overflow."""

import itertools

import pytest
from graphexec._kernels.runtime.tape import Tape

from graphexec.errors import OutOfMemoryError
from graphexec.ir.size import Scope, equal, less
from graphexec.plan.tape import TapeWriter


def symbols():
    scope = Scope()
    return scope.symbol("n", 6), scope.symbol("m", 4)


@pytest.mark.parametrize(
    "formula",
    [
        lambda n, m: 3 * n * m - m + 7,
        lambda n, m: (n - 9) // 4,
        lambda n, m: (n - m) % (m + 1),
        lambda n, m: n // (-1 - m),
    ],
)
def test_sizes(formula):
    n, m = symbols()
    writer = TapeWriter([(n,), (2, m)], [])
    register, tape = writer.register(formula(n, m)), Tape(*writer.finish())
    for a, b in itertools.product([0, 1, 5, 12], repeat=2):
        assert tape.evaluate([(a,), (2, b)])[register] == formula(a, b)


def test_dividing_by_a_size_of_zero_does_not_trap():
    n, m = symbols()
    writer = TapeWriter([(n, m)], [])
    register = writer.register(n // m)
    assert Tape(*writer.finish()).evaluate([(0, 0)])[register] == 0


def test_guards():
    n, m = symbols()
    assert less(m, n)
    assert equal(n % 3, 0)
    assert not equal(m, 1)
    tape = Tape(*TapeWriter([(n, m)], n.scope.guards).finish())
    for a, b in itertools.product(range(10), repeat=2):
        assert (tape.evaluate([(a, b)]) is not None) == (b < a and a % 3 == 0 and b != 1)


@pytest.mark.parametrize("shapes", [[(5, 3), (5,)], [(5, 2), (4,)], [(5,), (2, 5)], [(5, 2)]])
def test_ranks_fixed_sizes_and_shared_symbols_are_guarded(shapes):
    n, _ = symbols()
    tape = Tape(*TapeWriter([(n, 2), (n,)], []).finish())
    assert tape.evaluate([(5, 2), (5,)]) is not None
    assert tape.evaluate(shapes) is None


@pytest.mark.parametrize(
    "formula", [lambda n, m: n * m * 2, lambda n, m: n * 2**31 + m * 2**31, lambda n, m: n * 2**70]
)
def test_overflow_is_refused(formula):
    n, m = symbols()
    writer = TapeWriter([(n, m)], [])
    writer.register(formula(n, m))
    with pytest.raises(OutOfMemoryError, match="64 bits"):
        Tape(*writer.finish()).evaluate([(2**31, 2**31)])
