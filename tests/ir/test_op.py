"""An op is a frozen record of its fields, whether or not it is also a dataclass."""

import pickle
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

import pytest

from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Scope, sample


class Plain(Op):
    lengths: tuple[Dim, ...]
    gain: float = 1
    limit: ClassVar[int] = 3


class Derived(Plain):
    axis: int = 0


@dataclass(frozen=True)
class Decorated(Op):
    lengths: tuple[Dim, ...]
    _: KW_ONLY
    gain: float = field(default_factory=lambda: 1)


@pytest.mark.parametrize("kind", [Plain, Derived, Decorated])
def test_fields_decide_equality(kind):
    op = kind((2,))
    assert len({op, kind(lengths=(2,), gain=1), pickle.loads(pickle.dumps(op))}) == 1
    assert op != kind((3,)) and op.replace(gain=2) == kind((2,), gain=2) != op
    with pytest.raises(AttributeError):
        op.gain = 2


@pytest.mark.parametrize("kind", [Plain, Derived, Decorated])
def test_sizes_are_mapped(kind):
    op = kind((2, Scope().symbol("n", 5)), gain=4)
    fixed = op.map_sizes(sample)
    assert fixed == kind((2, 5), gain=4) and fixed.is_static and not op.is_static
    assert op.map_sizes(lambda size: size) is op


def test_fields_are_inherited():
    assert repr(Derived((2,), axis=1)) == "Derived(lengths=(2,), gain=1, axis=1)"
    assert Derived((2,)) != Plain((2,))


@pytest.mark.parametrize(
    ("values", "named"), [((), {"gain": 2}), (((), 1, 2), {}), (((),), {"limit": 2}), (((),), {"lengths": ()})]
)
def test_wrong_fields(values, named):
    with pytest.raises(TypeError, match="Plain"):
        Plain(*values, **named)
