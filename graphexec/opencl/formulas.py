"""Prints a chain of formulas as a function of scalars in OpenCL C."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphexec.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, is_narrow_float
from graphexec.opencl.source import c_type, real_literal
from graphexec.ops.elementwise import FORMULAS, Elementwise, cast
from graphexec.ops.fused import Chain, primitive_steps
from graphexec.plan.lowering import Declined


def _infix(pattern: str = "{a} %s {b}", **signs: str) -> dict[str, str]:
    return {name: pattern % sign for name, sign in signs.items()}


_ANY = _infix(equal="==", not_equal="!=", less="<", less_equal="<=") | {"where": "{a} ? {b} : {c}"}
_ANY |= {"minimum": "SMALLER({a}, {b})", "maximum": "LARGER({a}, {b})"}
_BITS = _infix(bitwise_and="&", bitwise_or="|", bitwise_xor="^")
_WHOLE = {  # unsigned, because signed overflow is undefined in C
    **_infix("({U}){a} %s ({U}){b}", add="+", subtract="-", multiply="*"),
    "negative": "-({U}){a}",
    "abs": "abs({a})",
    "sign": "({a} > 0) - ({a} < 0)",
    "invert": "~{a}",
    "left_shift": "({U}){b} < 8 * sizeof({a}) ? ({U}){a} << {b} : 0",
    "right_shift": "({U}){b} < 8 * sizeof({a}) ? {a} >> {b} : -({a} < 0)",
    **{name: f"WHOLE_{name.upper()}({{a}}, {{b}})" for name in ("floor_divide", "trunc_divide", "remainder", "fmod")},
    "power": "whole_power({a}, {b}, {b} < 0)",
}
_REAL = {
    **{
        name: f"{name.replace('arc', 'a')}({{a}})"
        for name, formula in FORMULAS.items()
        if formula.numpy and formula.arity == 1 and formula.signature == "float"
    },
    **_infix(add="+", subtract="-", multiply="*", divide="/"),
    "negative": "-{a}",
    "abs": "fabs({a})",
    "sign": "{a} > 0 ? 1 : {a} < 0 ? -1 : {a}",
    "power": "pow({a}, {b})",
    "fmod": "fmod({a}, {b})",
    "trunc_divide": "trunc({a} / {b})",
    "remainder": "REAL_REMAINDER({a}, {b})",
    "floor_divide": "REAL_FLOOR_DIVIDE({a}, {b})",
}
_INTEGER = _ANY | _BITS | _WHOLE
_BY_KIND = {"b": _ANY | _BITS | {"invert": "!{a}"}, "i": _INTEGER, "u": _INTEGER, "f": _ANY | _REAL}


class Variable(NamedTuple):
    text: str
    dtype: DType


def literal(scalar: Array) -> str:
    if scalar.dtype in (FLOAT32, FLOAT64):
        return real_literal(scalar.item(), "f" * (scalar.dtype == FLOAT32))
    return f"(({c_type(scalar.dtype)}){scalar.view(f'u{scalar.itemsize}').item()}ul)"


class Printer:
    """Each result is a new variable."""

    def __init__(self, has_doubles: bool) -> None:
        self.statements: list[str] = []
        self._has_doubles = has_doubles

    def chain(self, chain: Chain, sources: Sequence[Variable]) -> Variable:
        variables = list(sources)
        for link in chain:
            variables.append(self._apply(link.op, [variables[source] for source in link.sources]))
        return variables[-1]

    def _apply(self, op: Elementwise, operands: list[Variable]) -> Variable:
        wide = [self._widened(x) for x in operands]
        if op.formula is cast:
            return self._converted(wide[0], op.dtype)
        dtype = wide[-1].dtype
        if op.is_composite:
            constants, steps = primitive_steps(op.formula, dtype)
            result = self.chain(steps, [*wide, *(self._assign(literal(c), c.dtype) for c in constants)])
            return self._converted(result, op.dtype)
        if op.name not in _BY_KIND[dtype.kind]:
            raise Declined(f"no kernel for {op.name} of {dtype}")
        names = dict(zip("abc", (x.text for x in wide), strict=False))
        spelling = "quick_erfc({a})" if (op.name, dtype) == ("erfc", FLOAT32) else _BY_KIND[dtype.kind][op.name]
        text = spelling.format(U="ulong" if dtype.itemsize == 8 else "uint", **names)
        return self._converted(self._assign(text, FLOAT32 if is_narrow_float(op.dtype) else op.dtype), op.dtype)

    def _widened(self, x: Variable) -> Variable:
        self._require(x.dtype)
        return self._assign(f"from_{x.dtype}({x.text})", FLOAT32) if is_narrow_float(x.dtype) else x

    def _converted(self, x: Variable, dtype: DType) -> Variable:
        self._require(dtype)
        if x.dtype == dtype:
            return x
        if is_narrow_float(dtype):
            if x.dtype == FLOAT64:
                raise Declined(f"float64 to {dtype} would round twice")
            return self._assign(f"to_{dtype}({x.text})", dtype)
        if x.dtype.kind == "f" and dtype.kind in "iu" and dtype not in (np.int32, np.uint64):
            return self._assign(f"({'int' if dtype.itemsize < 4 else 'long'}){x.text}", dtype)  # and then it wraps
        return self._assign(f"{x.text} != 0" if dtype.kind == "b" else x.text, dtype)

    def _require(self, dtype: DType) -> None:
        is_known = dtype.kind in "biu" or dtype in (FLOAT16, FLOAT32) or dtype.name == "bfloat16"
        if not (is_known or (dtype == FLOAT64 and self._has_doubles)):
            raise Declined(f"no kernel for {dtype}")

    def _assign(self, text: str, dtype: DType) -> Variable:
        name = f"t{len(self.statements)}"
        self.statements.append(f"const {c_type(dtype)} {name} = {text};")
        return Variable(name, dtype)
