"""A graph that records a user's calls literally, so that each value stays what they take it for.

Nothing is folded, shared or merged until the record is replayed. A gradient with respect to a value would otherwise
miss the uses that were merged past it, and gain those of its twins.
"""

import weakref
from collections.abc import Iterable, Sequence

from graphexec.builder.lines import users_line
from graphexec.errors import ArgumentError
from graphexec.ir.callers import by_spelling
from graphexec.ir.graph import Graph, Node, Origin, Value
from graphexec.ir.op import Op, as_tuple
from graphexec.ir.size import Dim, Scope, Size

_BY_SCOPE: weakref.WeakValueDictionary[Scope, "Recording"] = weakref.WeakValueDictionary()


class Recording(Graph):
    simplifies = False

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        _BY_SCOPE[scope] = self

    @property
    def nodes(self) -> Sequence[Node]:
        """Every node so far, in the order of the calls."""
        return self._nodes

    @by_spelling
    def apply(self, op: Op, inputs: Sequence[Value] = ()) -> tuple[Value, ...]:
        if any(value.graph is not self for value in inputs):
            raise ArgumentError(f"{op.name}: the operands belong to different graphs")
        types = as_tuple(op.infer(*inputs))
        self.origin = (Origin(users_line(), op.name),)
        self._nodes.append(Node(self, op, tuple(inputs), types))
        return self._nodes[-1].outputs


def recording_of(sizes: Iterable[Dim | float]) -> Recording | None:
    """The graph that any of `sizes` varies in."""
    return next((_BY_SCOPE[size.scope] for size in sizes if isinstance(size, Size)), None)
