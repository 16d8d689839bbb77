"""Symbolic sizes compute what integers do, and leave guards that cover every decision."""

import operator
import random

import pytest

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.size import Scope

RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


def at(dim, **values):
    return size.substitute(dim, lambda symbol: values[symbol.name])


def expression(choose, depth):
    """A random function of two sizes."""
    if depth == 0:
        number = choose.randint(-4, 9)
        return choose.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right, divisor = expression(choose, depth - 1), expression(choose, depth - 1), choose.choice([-3, 2, 4, 6])
    combine = choose.choice([operator.add, operator.sub, operator.mul, size.maximum, size.minimum])
    divide = choose.choice([operator.floordiv, operator.mod, size.ceil_div])
    return choose.choice(
        [
            lambda a, b: combine(left(a, b), right(a, b)),
            lambda a, b: divide(left(a, b), divisor),
            lambda a, b: divide(left(a, b), b + 1),
            lambda a, b: left(a, b) + size.equal(left(a, b), right(a, b)) + size.less(left(a, b), a),
        ][: 3 if depth > 1 else 4]
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_size_is_right_wherever_its_guards_hold(seed):
    function, scope = expression(random.Random(seed), 3), Scope()
    result = size.resolve(function(scope.symbol("a", 5), scope.symbol("b", 3)))
    assert size.sample(result) == function(5, 3)
    for a in range(9):
        for b in range(9):
            if all(RELATIONS[relation](at(gap, a=a, b=b), 0) for gap, relation in scope.guards):
                assert at(result, a=a, b=b) == function(a, b)


def test_algebra_leaves_no_guard():
    scope = Scope()
    a, b = scope.symbol("a", 4), scope.symbol("b", 6)
    assert size.equal((a + b) * (a - b), a * a - b * b)
    assert size.equal(12 * a * b // (4 * b), 3 * a)
    assert size.equal((2 * a + 1) // 2, a)
    assert size.less(a, a + b + 1)
    assert not scope.guards


def test_sizes_found_equal_become_one():
    scope = Scope()
    a, b = scope.symbol("a", 4), scope.symbol("b", 4)
    assert size.broadcast_shapes((a, 1), (b, 3)) == (a, 3)
    assert size.resolve(b - a) == 0
    assert [guard.relation for guard in scope.guards] == ["=="]


def test_a_provisional_clamp_stays_symbolic():
    clamped = size.minimum(Scope(provisional=True).symbol("n", 1000), 8)
    assert [at(clamped, n=n) for n in (0, 8, 9)] == [0, 8, 8]


def test_nothing_specialises_by_accident():
    n = Scope().symbol("n", 4)
    with pytest.raises(ShapeError):
        bool(n)
    with pytest.raises(TypeError):
        range(n)
    assert size.specialise(n) == size.resolve(n) == 4


def test_a_size_that_a_constant_fixes_is_fixed_everywhere():
    scope = Scope()
    batch, width = scope.symbol("batch", 2), scope.symbol("width", 64)
    assert size.equal(9 * batch * width, 576 * batch)
    assert (size.resolve(width), size.resolve(batch)) == (64, batch)
