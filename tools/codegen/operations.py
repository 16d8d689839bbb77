"""Prints the chain's operations as Cython: one function for each formula and dtype, and for each cast and copy."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from graphexec.ir.dtypes import FLOAT32
from graphexec.ops.elementwise import FORMULAS, Formula
from graphexec.ops.fused import primitive_steps

# Spellings on float32 vectors. A primitive that is missing here runs element by element.
VECTOR = {
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    "divide": "{a} / {b}",
    "floor": "simd.round_down({a})",
    "rint": "simd.round_even({a})",
    "sqrt": "simd.square_root({a})",
    "minimum": "vmath.minimum({a}, {b})",
    "maximum": "vmath.maximum({a}, {b})",
    **{name: f"inverse_trig.{name}({{a}})" for name in ("arcsin", "arccos", "arctan")},
    **{
        name: f"vmath.{name}({{a}})"
        for name in (
            "negative",
            "abs",
            "sign",
            "ceil",
            "exp",
            "expm1",
            "log",
            "log1p",
            "erf",
            "erfc",
            "tanh",
            "sin",
            "cos",
        )
    },
}
# Too few of these long chains of dependent instructions fit the CPU's window at once, so several vectors take turns.
LONG_FUNCTIONS = ("exp", "exp_below_one", "expm1", "log", "log1p", "erf", "erfc", "tanh")
# Quicker spellings that the compiler would not find: a formula's constants are never NaN, nor is -abs(x) positive.
BY_FIRST_OPERAND = {
    "constant": {"minimum": "simd.smaller({a}, {b})", "maximum": "simd.larger({a}, {b})"},
    "negative abs": {"exp": "vmath.exp_below_one({a})"},
}
# These make or take masks. Between operations, a mask is a row of bytes.
MASKED = {
    "equal": "simd.is_equal({a}, {b})",
    "not_equal": "simd.is_unequal({a}, {b})",
    "less": "simd.is_less({a}, {b})",
    "less_equal": "simd.is_at_most({a}, {b})",
    "where": "simd.choose({a}, {b}, {c})",
}

ANY = {
    "equal": "a == b",
    "not_equal": "a != b",
    "less": "a < b",
    "less_equal": "a <= b",
    "where": "b if a else c",
    "minimum": "min(a, b)",
    "maximum": "max(a, b)",
}
BITS = {"bitwise_and": "a & b", "bitwise_or": "a | b", "bitwise_xor": "a ^ b"}
DIVISIONS = ("floor_divide", "trunc_divide", "remainder", "fmod")
WHOLE = {  # unsigned, because signed overflow is undefined in C
    "add": "<{U}>a + <{U}>b",
    "subtract": "<{U}>a - <{U}>b",
    "multiply": "<{U}>a * <{U}>b",
    "negative": "0 - <{U}>a",
    "abs": "0 - <{U}>a if a < 0 else <{U}>a",
    "sign": "(a > 0) - (a < 0)",
    "invert": "~a",
    "left_shift": "<{U}>a << b if <{U}>b < 8 * sizeof(a) else 0",
    "right_shift": "a >> b if <{U}>b < 8 * sizeof(a) else -(a < 0)",
    **{name: f"scalars.whole_{name}(a, b)" for name in (*DIVISIONS, "power")},
}
REMAINDERS = {
    "fmod": "{fmod}(a, b)",
    "remainder": "scalars.real_remainder({fmod}(a, b), b)",
    "floor_divide": "scalars.real_floor_divide({fmod}(a, b), a, b)",
}
# The compiler can vectorise these, unlike libm's.
OWN_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
REAL = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "minimum": "a if (a < b) | (a != a) else b",
    "maximum": "a if (a > b) | (a != a) else b",
    "negative": "-a",
    "abs": "math.fabs(a)",
    "sign": "1 if a > 0 else -1 if a < 0 else a",
    "power": "math.pow(a, b)",
    "trunc_divide": "math.trunc(a / b)",
    **{name: spelling.format(fmod="float64_math.fmod") for name, spelling in REMAINDERS.items()},
    **{
        name: f"math.{name.replace('arc', 'a')}(a)"
        for name, formula in FORMULAS.items()
        if formula.numpy and formula.arity == 1 and formula.signature == "float"
    },
    **{name: f"float64_math.{name}(a)" for name in OWN_FUNCTIONS},
}

# Where a test holds, an operation needs another spelling. Rows that have such elements take a slower loop.
IS_LARGE_ANGLE = "math.fabs(a) > float64_math.LARGEST_ANGLE"
REAL_EXCEPTIONS = {
    **{name: (IS_LARGE_ANGLE, f"system.{name}_of_any(a)") for name in ("sin", "cos")},
    "tan": (IS_LARGE_ANGLE, "system.sin_of_any(a) / system.cos_of_any(a)"),
    **{
        name: ("not float64_math.has_short_quotient(a, b)", spelling.format(fmod="math.fmod"))
        for name, spelling in REMAINDERS.items()
    },
}
EXCEPTIONS = {
    "float32": REAL_EXCEPTIONS,
    "float64": REAL_EXCEPTIONS,
    "int64": {name: ("not (scalars.fits_int32(a) & scalars.fits_int32(b))", WHOLE[name]) for name in DIVISIONS},
}

# Chains compute in these dtypes, and widen the others to one of them.
SCALAR = {
    "bool": ANY | BITS | {"invert": "a ^ 1"},
    "int32": ANY | BITS | WHOLE,
    "int64": ANY | BITS | WHOLE | {name: f"scalars.whole_{name}(<int32_t>a, <int32_t>b)" for name in DIVISIONS},
    "float32": ANY | REAL | {"power": "float64_math.float_power(a, b)"},
    "float64": ANY | REAL,
}
# Bytes are widened too, except for these, where that would cost many times the work itself.
ON_BYTES = ANY | BITS | {name: WHOLE[name] for name in ("add", "subtract", "multiply", "negative", "abs", "invert")}
CLIPS = dict.fromkeys(("uint8", "int32", "int64"), "min(c, max(b, a))")
CLIPS["float64"] = "math.NAN if (a != a) | (b != b) | (c != c) else min(c, max(b, a))"
WIDENED = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}

CHUNK_BYTES = 1024

PREAMBLE = """\
from libc cimport math
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
cimport graphexec._kernels.simd.inverse_trig as inverse_trig  # spelt so that Cython sees when these have changed
cimport graphexec._kernels.runtime.system as system
cimport graphexec._kernels.simd.float64_math as float64_math
cimport graphexec._kernels.simd.typed as typed
cimport graphexec._kernels.simd.vmath as vmath
from graphexec._kernels.elementwise cimport chain_operands
from graphexec._kernels.simd cimport scalars, simd
from graphexec._kernels.elementwise.chain cimport Instruction
from graphexec._kernels.elementwise.copy cimport Matrix, copy_matrix
from graphexec._kernels.elementwise.chain_operands cimport Cursor, cursor_of
from graphexec._kernels.runtime.kernel cimport Int, Unrolled
from graphexec._kernels.simd.simd cimport LANES, vf, vmask
cdef enum:
    WAYS = 4
ctypedef uint8_t bool_t
ctypedef float float32_t
ctypedef double float64_t
OPERATIONS = {}
"""
FUNCTION = """\
cdef void NAME(const Matrix* registers, const Instruction* instruction, Int rows, Int columns) noexcept nogil:
"""
# Narrow floats have a function to themselves, whose preamble would outlast a short block of float32.
VECTOR_FUNCTION = f"""\
{FUNCTION.replace("NAME", "NAME_narrow")}{{narrow}}
{FUNCTION}    if instruction.has_narrow_floats:
        NAME_narrow(registers, instruction, rows, columns)
        return
{{wide}}"""
# A temporary leaves its column stride, and with packed rows its row stride too, to whoever uses it.
COPY = """\
    cdef const Matrix* to = registers + instruction.result.place
    cdef const Matrix* origin = registers + instruction.a.place
    cdef Matrix result = Matrix(to.data, to.row_stride or columns * {size}, to.column_stride or {size})
    cdef Matrix a = Matrix(origin.data, origin.row_stride, origin.column_stride)
    if {is_contiguous}:
        a.row_stride, a.column_stride = a.row_stride or columns * {size}, {size}
    copy_matrix(&result, &a, rows, columns, {size})"""


def source() -> str:
    """Each function's text says NAME for its own name.

    For a float32, those in VECTOR_OPERATIONS also take a narrow float, or one number for each row. The others
    take one number for each row if they have several operands.
    """
    vector = dict(_vector_functions())
    functions = dict(_scalar_functions()) | vector
    texts = (f"{text}\nOPERATIONS['NAME'] = <size_t>NAME\n".replace("NAME", name) for name, text in functions.items())
    return f"{PREAMBLE}{''.join(texts)}VECTOR_OPERATIONS = frozenset({list(vector)})\n"


def _scalar_functions() -> Iterator[tuple[str, str]]:
    for name, formula in FORMULAS.items():
        operands = "abc"[: formula.arity]
        for dtype, spellings in (SCALAR | {"int8": ON_BYTES, "uint8": ON_BYTES}).items():
            if name in spellings:
                dtypes = dict.fromkeys(operands, dtype) | ({"a": "bool"} if formula.signature == "select" else {})
                spelling = spellings[name].format(U=f"u{dtype.removeprefix('u')}_t")
                result = "bool" if formula.signature == "test" else dtype
                exception = EXCEPTIONS.get(dtype, {}).get(name)
                yield f"{name}_{dtype}", _scalar_function(dtypes, result, spelling, exception)
    for dtype, spelling in CLIPS.items():
        yield f"maximum_{dtype}_then_minimum_{dtype}", _scalar_function(dict.fromkeys("abc", dtype), dtype, spelling)
    casts = itertools.permutations([*SCALAR, "uint64"], 2)
    for origin, target in [*casts, *WIDENED.items(), *((wide, narrow) for narrow, wide in WIDENED.items())]:
        spelling = "a != 0" if "bool" in (origin, target) else "a"
        yield f"cast_{origin}_{target}", _scalar_function({"a": origin}, target, spelling)
    for size in (1, 2, 4, 8):
        yield f"gather_{size}", FUNCTION + COPY.format(size=size, is_contiguous=False)
        yield f"scatter_{size}", FUNCTION + COPY.format(size=size, is_contiguous=True)


def _vector_functions() -> Iterator[tuple[str, str]]:
    for name, formula in FORMULAS.items():
        floats = dict.fromkeys("abc"[: formula.arity], "float32")
        if formula.body or name in VECTOR:
            yield f"{name}_float32", _vector_function(floats, "float32", *_traced(formula))
        elif name == "where":
            chosen = MASKED[name].format(a="simd.is_unequal(a, simd.zeros())", b="b", c="c")
            yield f"{name}_float32", _vector_function(floats | {"a": "uint8"}, "float32", [], chosen)
        elif name in MASKED:
            truth = f"simd.choose({MASKED[name].format(a='a', b='b')}, simd.splat(1), simd.zeros())"
            yield f"{name}_float32", _vector_function(floats, "uint8", [], truth)
    for narrow in ("float16", "bfloat16", "uint8", "int8"):
        yield f"cast_{narrow}_float32", _vector_function({"a": narrow}, "float32", [], "a")
        yield f"cast_float32_{narrow}", _vector_function({"a": "float32"}, narrow, [], "a")
    yield from _joined_functions()


def _joined_functions() -> Iterator[tuple[str, str]]:
    """Operations that often follow each other, as one. The two round as they would apart."""
    floats = dict.fromkeys("abc", "float32")
    for first, second in (("multiply", "add"), ("add", "multiply"), ("subtract", "multiply"), ("maximum", "minimum")):
        passed = f"simd.in_register({VECTOR[first].format(a='a', b='b')})"
        spelling = VECTOR[second].format(a=passed, b="c")
        yield f"{first}_float32_then_{second}_float32", _vector_function(floats, "float32", [], spelling)
    for name in ("sigmoid_slope_at_result", "tanh_slope_at_result", "gelu_erf_slope"):
        assignments, slope = _traced(FORMULAS[name])
        product = _vector_function(dict.fromkeys("ab", "float32"), "float32", assignments, f"{slope} * b")
        yield f"{name}_float32_then_multiply_float32", product
    for byte in ("uint8", "int8"):
        quantise, dequantise = _traced(FORMULAS[f"to_{byte}_steps"]), _traced(FORMULAS["from_steps"])
        yield f"to_{byte}_steps_float32_then_cast_float32_{byte}", _vector_function(floats, byte, *quantise)
        yield (
            f"cast_{byte}_float32_then_from_steps_float32",
            _vector_function(floats | {"a": byte}, "float32", *dequantise),
        )


def _traced(formula: Formula) -> tuple[list[tuple[str, str, str]], str]:
    """The formula as (type, name, expression) assignments of primitives, and the name of its result."""
    constants, chain = primitive_steps(formula, FLOAT32)
    names, assignments = [*"abc"[: formula.arity], *(f"simd.splat({x.item()!r})" for x in constants)], []
    known = dict.fromkeys(range(formula.arity, len(names)), "constant")
    for index, (op, sources) in enumerate(chain):
        first = known.get(sources[0], "")
        known[len(names)] = "negative abs" if (op.name, first) == ("negative", "abs") else op.name
        spellings = VECTOR | MASKED | BY_FIRST_OPERAND.get(first, {})
        spelling = spellings[op.name].format(**dict(zip("abc", (names[n] for n in sources), strict=False)))
        assignments.append(("vf" if op.dtype == FLOAT32 else "vmask", f"t{index}", spelling))
        names.append(f"t{index}")
    return assignments, names[-1]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _scalar_function(
    operands: dict[str, str], result: str, spelling: str, exception: tuple[str, str] | None = None
) -> str:
    def along(count: str, statement: str) -> list[str]:
        return [f"for i in range({count}):", *_indented([*(f"{n} = {n}_row[i]" for n in operands), statement])]

    def computed(count: str) -> list[str]:
        usual = along(count, f"result_row[i] = <{result}_t>({spelling})")
        if not exception:
            return usual
        test, instead = exception
        careful = along(count, f"result_row[i] = <{result}_t>({instead} if {test} else {spelling})")
        counted = ["unusual = 0", *along(count, f"unusual += {test}")]
        return [*counted, "if unusual:", *_indented(careful), "else:", *_indented(usual)]

    dtypes = operands | {"result": result}
    row = [f"{n}_row = <{dtype}_t*>({n}_block.data + row * {n}_block.row_stride)" for n, dtype in dtypes.items()]
    declarations = [
        "cdef Int row, i, count, start, unusual",
        *(f"cdef {dtype}_t {name}" for name, dtype in operands.items()),
        *(f"cdef Matrix {name}_block = registers[instruction.{name}.place]" for name in dtypes),
        *(f"cdef {dtype}_t* {name}_row" for name, dtype in dtypes.items()),
    ]
    if len(operands) > 1:  # a row goes in chunks, and an operand that repeats one number stays on a chunk of it
        chunk = CHUNK_BYTES // max(np.dtype(dtype).itemsize for dtype in dtypes.values())
        declarations += [f"cdef {dtype}_t {name}_spare[{chunk}]" for name, dtype in operands.items()]
        declarations += [f"cdef Int {n}_step = {chunk} if instruction.{n}.itemsize else 0" for n in dtypes]
        for n in operands:
            size = f"min(columns, {chunk}) * sizeof({n})"
            fill = f"chain_operands.repeat({n}_spare, typed.splat_element({n}_row), {size})"
            row += [f"if not {n}_step:", *_indented([fill, f"{n}_row = {n}_spare"])]
        steps = [f"count = min(columns - start, {chunk})", *computed("count")]
        steps += [f"{n}_row += {n}_step" for n in dtypes]
        row += [f"for start from 0 <= start < columns by {chunk}:", *_indented(steps)]
    else:
        row += computed("columns")
    return FUNCTION + "\n".join(_indented([*declarations, "for row in range(rows):", *_indented(row)]))


def _vector_function(operands: dict[str, str], result: str, assignments: list[tuple[str, str, str]], last: str) -> str:
    steps = [f"{name} = {spelling}" for _, name, spelling in assignments]
    is_long = any(f".{name}(" in step for name in LONG_FUNCTIONS for step in steps)

    def access(verb: str, name: str, may_be_narrow: bool, *arguments: str) -> str:
        dtype = operands.get(name, result)
        kind, option = ("float", may_be_narrow) if "float" in dtype else ("byte", dtype == "int8")
        return f"chain_operands.{verb}_{kind}({', '.join((f'&{name}_at', *arguments))}, {option})"

    def one_vector(count: str, may_be_narrow: bool) -> list[str]:
        reads = [f"{name} = {access('read', name, may_be_narrow, count)}" for name in operands]
        return _indented([*reads, *steps, access("write", "result", may_be_narrow, last, count)])

    def several_vectors(may_be_narrow: bool) -> list[str]:
        reads = [f"{name}_ways[way] = {access('read', name, may_be_narrow, 'LANES')}" for name in operands]
        maths = [*(f"{name} = {name}_ways[way]" for name in operands), *steps, f"a_ways[way] = {last}"]
        write = [access("write", "result", may_be_narrow, "a_ways[way]", "LANES")]
        return _indented(
            line for part in (reads, maths, write) for line in ("for way in range(WAYS):", *_indented(part))
        )

    def along_row(may_be_narrow: bool) -> list[str]:
        if is_long:
            whole = ["for _ in range(columns // (WAYS * LANES)):", *several_vectors(may_be_narrow)]
            return [*whole, "for _ from columns % (WAYS * LANES) >= _ > 0 by LANES:", *one_vector("_", may_be_narrow)]
        whole = ["for _ in range(columns // LANES):", *one_vector("LANES", may_be_narrow)]
        return [*whole, "if columns % LANES:", *one_vector("columns % LANES", may_be_narrow)]

    def over_rows(may_be_narrow: bool) -> str:
        starts = [
            *(f"chain_operands.begin_row(&{n}_at, {n}_spare)" for n in operands),
            "chain_operands.begin_row(&result_at, NULL)",
        ]
        lines = [
            "cdef Int _, _row",
            "cdef Unrolled way",
            *(f"cdef vf {name}" for name in operands),
            *(f"cdef vf {name}_ways[WAYS]" for name in operands),
            *(f"cdef float {name}_spare[LANES]" for name in operands),
            *(f"cdef {type_} {name}" for type_, name, _ in assignments),
            *(f"cdef Cursor {n}_at = cursor_of(registers, &instruction.{n})" for n in [*operands, "result"]),
            "for _row in range(rows):",
            *_indented([*starts, *along_row(may_be_narrow)]),
        ]
        return "\n".join(_indented(lines))

    return VECTOR_FUNCTION.format(narrow=over_rows(True), wide=over_rows(False))
