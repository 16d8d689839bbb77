"""A step's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self, dataclass_transform

from graphexec.ir.op import Op
from graphexec.plan.tensor import Buffer, Tensor


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class Struct:
    """A frozen record of numbers, sizes, tensors, other records, and lists of those.

    It holds only the fields that it was given. Real dataclasses would add 50 ms to the start of every process.
    """

    _names: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        cls._names = frozenset(cls.__annotations__)

    def __init__(self, **fields: Any) -> None:
        if not self._names.issuperset(fields):
            raise TypeError(f"{type(self).__name__} has no field {min(fields.keys() - self._names)!r}")
        object.__setattr__(self, "__dict__", fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen: use `replace`")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @property
    def kernel(self) -> str:
        """The name of the kernel that takes these arguments."""
        return type(self).__name__

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


class HostCall(Struct):
    """The arguments of a step that runs in NumPy. The tensors are dense."""

    op: Op
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @property
    def kernel(self) -> str:
        return "numpy"


def buffers_in(arguments: Struct) -> list[Buffer]:
    return list(dict.fromkeys(tensor.buffer for tensor in tensors_in(arguments)))


def tensors_in(item: Struct | Sequence[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    for part in item if isinstance(item, list | tuple) else vars(item).values():
        if type(part) is Tensor:
            found.append(part)
        elif type(part) in (list, tuple) or isinstance(part, Struct):
            found += tensors_in(part)
    return found
