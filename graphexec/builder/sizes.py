"""The sizes that users hold. A graph's are named, and checked against what its code assumed when real ones arrive."""

import itertools
from collections.abc import Iterator, Mapping

from graphexec.builder.lines import users_line
from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.callers import by_spelling, in_graphexec
from graphexec.ir.size import Dim, Guard, Relation, Scope, Size

_COMPOSITE = 2**10 * 3**3 * 5**2 * 7 * 11 * 13  # so that the sample of a size divides into any likely parts


class UserScope(Scope):
    """Until it is closed, its sizes act as their values wherever graphexec is not running."""

    add = by_spelling(Scope.add)
    multiply = by_spelling(Scope.multiply)

    def __init__(self, provisional: bool = False) -> None:
        super().__init__(provisional)
        self.is_asked_by_user = lambda: not in_graphexec.get()

    def close(self) -> None:
        self.is_asked_by_user = None


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(1009) if all(n % factor for factor in range(2, int(n**0.5) + 1)))


class NamedScope(UserScope):
    """Sizes are taken to be large, different from each other, and divisible, until real ones are known."""

    def __init__(self) -> None:
        super().__init__(provisional=True)
        self._named: dict[str, Size] = {}
        self._primes = _primes()
        self._assumed: dict[Guard, str] = {}

    def named(self, name: str) -> Size:
        if name not in self._named:
            self._named[name] = self.symbol(name, _COMPOSITE * next(self._primes))
        return self._named[name]

    def assume(self, size: Size, relation: Relation) -> None:
        # Sizes that turn out equal, or 1, do not change what the graph means. So rule out 0 with `less`, not `equal`.
        if relation != "!=":
            self._assumed.setdefault(Guard(size, relation), users_line())

    def requirements(self) -> dict[Guard, str]:
        """What has been assumed so far, and at which line."""
        return dict(self._assumed)

    def adopt(self, foreign: Size) -> Dim:
        """Another graph's size, in the sizes of the same names here."""
        return size.substitute(foreign, lambda symbol: self._named_already(symbol.name))

    def inherit(self, requirements: Mapping[Guard, str]) -> None:
        """Take over what another graph assumed about the sizes that this one has too."""
        for (foreign, relation), line in requirements.items():
            known = all(symbol.name in self._named for symbol in size.symbols(foreign))
            if known and isinstance(own := self.adopt(foreign), Size):
                self._assumed.setdefault(Guard(own, relation), line)

    def _named_already(self, name: str) -> Size:
        if name not in self._named:
            raise ShapeError(f"no input has a size called {name!r}")
        return self._named[name]


def check(requirements: Mapping[Guard, str], actual: Mapping[str, Dim]) -> None:
    for (assumed, relation), line in requirements.items():
        margin = size.substitute(assumed, lambda symbol: actual[symbol.name])
        if size.less(margin, 0) if relation == ">=" else not size.equal(margin, 0):
            names = dict.fromkeys(symbol.name for symbol in size.symbols(assumed))
            found = " and ".join(f"{name} = {size.sample(actual[name])}" for name in names)
            raise ShapeError(f"{line} needs {assumed} {relation} 0, but {found}")
