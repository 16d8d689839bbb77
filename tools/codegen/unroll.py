"""Asks the compiler to unroll each loop whose variable is declared `Unrolled`. Cython has no way to say so."""

import re

_FUNCTION = re.compile(r"^static [^\n;]*\{\n.*?^\}", re.MULTILINE | re.DOTALL)
_DECLARATION = re.compile(r"_Unrolled (__pyx_v_\w+);")


def with_pragmas(c_source: str) -> str:
    return _FUNCTION.sub(lambda function: _mark_loops(function[0]), c_source)


def _mark_loops(function: str) -> str:
    for variable in _DECLARATION.findall(function):
        function = re.sub(rf"^(?= *for \(.*\n *{variable} = )", "#pragma GCC unroll 32\n", function, flags=re.MULTILINE)
    return function
