"""Reads the kernels' argument structs with Cython's parser, so that only the Cython source declares them.

From them it prints the classes that lowerings fill, the offsets at which those are written, and assertions with
which the C compiler checks each offset.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.TreeFragment import parse_from_strings

WORD = 8  # bytes
NUMBERS = {"Int": "Dim = 0", "double": "float = 0"}
POINTERS = {"Int*": "Tensor | Sequence[Dim] | None = None", "void*": 'str = ""  # the name of a chain operation'}
PREAMBLE = '''\
"""The kernels' argument structs. The build prints them from the Cython source, which explains each field."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.ir.size import Dim
from graphexec.plan.arguments import Struct
from graphexec.plan.tensor import Tensor
'''


class Declaration(NamedTuple):
    module: str  # its family and name
    node: Any

    @property
    def c_name(self) -> str:
        parts = ("graphexec", "_kernels", *self.module.split("."))
        return "struct __pyx_t_" + "".join(f"{len(part)}{part}_" for part in parts) + str(self.node.name)


class Field(NamedTuple):
    word: int
    type: str  # "Int", "double", a struct's name, or any type's name and "*"


class Layout(NamedTuple):
    declaration: Declaration
    words: int
    fields: dict[str, Field]


class Structs:
    """The kernels' structs and all that those hold or point to, each after those that it needs."""

    def __init__(self, kernels: Path) -> None:
        self.modules: dict[str, str] = {}  # of each kernel
        self.layouts: dict[str, Layout] = {}
        self._declared: dict[str, list[Declaration]] = defaultdict(list)
        for path in sorted([*kernels.glob("*/*.pxd"), *kernels.glob("*/*.pyx")]):
            self._read(path)
        for name, module in self.modules.items():
            self._lay_out(name, module)

    def tables(self) -> str:
        layouts = {
            name: (layout.words, {field: tuple(place) for field, place in layout.fields.items()})
            for name, layout in self.layouts.items()
        }
        return (
            '"""Each struct\'s words, and the first word and the type of each field; and where each kernel is."""\n\n'
            f"LAYOUTS: dict[str, tuple[int, dict[str, tuple[int, str]]]] = {layouts!r}\n"
            f"MODULES: dict[str, str] = {self.modules!r}\n"
        )

    def classes(self) -> str:
        lines = [PREAMBLE]
        for name, layout in self.layouts.items():
            lines += [
                "",
                f"class {name}(Struct):",
                f'    """See _kernels/{layout.declaration.module.replace(".", "/")}."""\n',
            ]
            lines += [f"    {field}: {self._annotation(field, place.type)}" for field, place in layout.fields.items()]
            lines += [""]
        return "\n".join(lines)

    def assertions(self, module: str) -> str:
        """C to append to a module, for its own kernels."""
        kernels = (name for name, home in self.modules.items() if home == module)
        lines = []
        for name in dict.fromkeys(part for kernel in kernels for part in self._parts(kernel)):
            declaration, words, fields = self.layouts[name]
            lines.append(f'_Static_assert(sizeof({declaration.c_name}) == {WORD * words}, "the size of {name}");')
            for field, place in fields.items():
                offset = f"offsetof({declaration.c_name}, {field}) == {WORD * place.word}"
                lines.append(f'_Static_assert({offset}, "the offset of {name}.{field}");')
        return "".join(f"\n{line}" for line in lines)

    def _read(self, path: Path) -> None:
        module = f"{path.parent.name}.{path.stem}"
        level = "module_pxd" if path.suffix == ".pxd" else None
        tree = parse_from_strings(module, path.read_text("utf-8"), level=level)
        for node in getattr(tree.body, "stats", [tree.body]):
            if isinstance(node, Nodes.CStructOrUnionDefNode):
                self._declared[node.name].append(Declaration(module, node))
            elif isinstance(node, Nodes.SingleAssignmentNode) and _is_name(node.lhs, "KERNELS"):
                self.modules |= {str(item.key.value): module for item in node.rhs.key_value_pairs}

    def _lay_out(self, name: str, user: str) -> Layout:
        if name in self.layouts:
            return self.layouts[name]
        if len(self._declared[name]) != 1:
            raise ValueError(f"{user}: expected one struct called {name}, found {len(self._declared[name])}")
        (declaration,) = self._declared[name]
        fields, words = {}, 0
        for field, type_ in _fields(declaration.node):
            if type_.removesuffix("*") in self._declared:
                self._lay_out(type_.removesuffix("*"), name)
            elif type_ not in NUMBERS and not type_.endswith("*"):
                raise ValueError(f"{name}.{field} is {type_}; expected an Int, a double, a pointer or such a struct")
            fields[field] = Field(words, type_)
            words += self.layouts[type_].words if type_ in self.layouts else 1
        self.layouts[name] = Layout(declaration, words, fields)
        return self.layouts[name]

    def _parts(self, name: str) -> Iterator[str]:
        yield name
        for field in self.layouts[name].fields.values():
            if field.type.removesuffix("*") in self.layouts:
                yield from self._parts(field.type.removesuffix("*"))

    def _annotation(self, field: str, type_: str) -> str:
        if type_ in self.layouts:
            return f"{type_} = {type_}()"
        if (target := type_.removesuffix("*")) in self.layouts:
            return f"Sequence[{target}] = ()" if field.endswith("s") else f"{target} | None = None"
        return (NUMBERS | POINTERS).get(type_, "Tensor | None = None")


def _is_name(node: Any, name: str) -> bool:
    return isinstance(node, ExprNodes.NameNode) and node.name == name


def _fields(struct: Any) -> Iterator[tuple[str, str]]:
    """Each name, with its type less any `const`."""
    for definition in struct.attributes:
        base = definition.base_type
        while hasattr(base, "is_const"):
            base = base.base_type
        for declarator in definition.declarators:
            type_ = str(getattr(base, "name", None) or "an array")
            while not isinstance(declarator, Nodes.CNameDeclaratorNode):
                type_ = f"{type_}*" if isinstance(declarator, Nodes.CPtrDeclaratorNode) else "an array"
                declarator = declarator.base
            yield str(declarator.name), type_
