"""Frozen records that cost next to nothing to define."""

import inspect
import re
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform

_NO_FIELD = re.compile("ClassVar|KW_ONLY")


@dataclass_transform(frozen_default=True)
class Record:
    """Each subclass is like a frozen dataclass of its annotated fields, but has no `__post_init__`.

    A dataclass compiles six methods for itself, which for all the ops would add 50 ms to the start of every process.
    """

    field_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = (name for name, type_ in inspect.get_annotations(cls).items() if not _NO_FIELD.search(str(type_)))
        cls.field_names = tuple(dict.fromkeys([*cls.field_names, *own]))
        cls.__match_args__ = cls.field_names  # type: ignore[attr-defined, misc]

    def __init__(self, *values: Any, **named: Any) -> None:
        if named or len(values) != len(self.field_names):
            values = self._completed(values, named)
        vars(self).update(zip(self.field_names, values, strict=True), field_values=values)

    @classmethod
    def _completed(cls, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = cls.field_names[len(values) :]
        try:
            values += tuple([named.pop(name) if name in named else getattr(cls, name) for name in rest])
        except AttributeError as error:
            raise TypeError(f"{cls.__name__} needs the field {error.name!r}") from None
        if named or len(values) > len(cls.field_names):
            raise TypeError(f"{cls.__name__} takes each of the fields {cls.field_names} once, and no others")
        return values

    @cached_property
    def field_values(self) -> tuple[Any, ...]:
        """Computed only for a subclass with an `__init__` of its own, as a dataclass has."""
        return tuple(getattr(self, name) for name in self.field_names)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**dict(zip(self.field_names, self.field_values, strict=True)) | changes)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is frozen: use `replace`")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.field_values == other.field_values

    def __hash__(self) -> int:
        return hash(self.field_values)

    def __repr__(self) -> str:
        fields = zip(self.field_names, self.field_values, strict=True)
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in fields)})"
