"""Prints the chain's operations as Cython: one function for each formula and dtype, and for each cast and copy."""

from collections.abc import Iterator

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
# These make or take masks, so they are used only inside composite formulas.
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
    **{name: f"scalars.whole_{name}(a, b)" for name in ("floor_divide", "trunc_divide", "remainder", "fmod", "power")},
}
REAL = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "minimum": "a if a < b or a != a else b",
    "maximum": "a if a > b or a != a else b",
    "negative": "-a",
    "abs": "math.fabs(a)",
    "sign": "1 if a > 0 else -1 if a < 0 else a",
    "power": "math.pow(a, b)",
    "fmod": "math.fmod(a, b)",
    "trunc_divide": "math.trunc(a / b)",
    "remainder": "scalars.real_remainder(a, b)",
    "floor_divide": "scalars.real_floor_divide(a, b)",
    **{
        name: f"math.{name.replace('arc', 'a')}(a)"
        for name, formula in FORMULAS.items()
        if formula.numpy and formula.arity == 1 and formula.signature == "float"
    },
}

# Chains compute in these dtypes, and widen the others to one of them.
SCALAR = {
    "bool": ANY | BITS | {"invert": "a ^ 1"},
    "int32": ANY | BITS | WHOLE,
    "int64": ANY | BITS | WHOLE,
    "float32": ANY | REAL,
    "float64": ANY | REAL,
}
# Bytes are widened too, except for these, where that would cost many times the work itself.
ON_BYTES = ANY | BITS | {name: WHOLE[name] for name in ("add", "subtract", "invert")}
WIDENED = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}

PREAMBLE = """\
from libc cimport math
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from graphexec._kernels cimport scalars, simd, vmath
from graphexec._kernels.copy cimport Matrix, copy_matrix
from graphexec._kernels.kernel cimport Int, ceil_div
from graphexec._kernels.simd cimport LANES, vf, vmask
ctypedef uint8_t bool_t
ctypedef float float32_t
ctypedef double float64_t
ctypedef uint16_t float16_t
ctypedef uint16_t bfloat16_t
OPERATIONS = {}
"""
FUNCTION = """
cdef void {name}(const Matrix* result_, const Matrix* a_, const Matrix* b_, const Matrix* c_,
                 Int rows, Int columns) noexcept nogil:
{body}
OPERATIONS["{name}"] = <size_t>{name}
"""


def source() -> str:
    return PREAMBLE + "".join(FUNCTION.format(name=name, body=body) for name, body in _functions())


def _functions() -> Iterator[tuple[str, str]]:
    for name, formula in FORMULAS.items():
        operands = "abc"[: formula.arity]
        if formula.body or name in VECTOR:
            yield f"{name}_float32", _vector_loop(dict.fromkeys(operands, "float32"), "float32", *_traced(formula))
        for dtype, spellings in (SCALAR | {"int8": ON_BYTES, "uint8": ON_BYTES}).items():
            if name in spellings and not (dtype == "float32" and name in VECTOR):
                dtypes = dict.fromkeys(operands, dtype) | ({"a": "bool"} if formula.signature == "select" else {})
                spelling = spellings[name].format(U=f"u{dtype.removeprefix('u')}_t")
                yield (
                    f"{name}_{dtype}",
                    _scalar_loop(dtypes, "bool" if formula.signature == "test" else dtype, spelling),
                )
    yield from _joined_functions()
    casts = [(a, b) for a in SCALAR for b in SCALAR if a != b]
    for origin, target in [*casts, *WIDENED.items(), *((wide, narrow) for narrow, wide in WIDENED.items())]:
        spelling = "a != 0" if "bool" in (origin, target) else "a"
        yield f"cast_{origin}_{target}", _scalar_loop({"a": origin}, target, spelling)
    for narrow in ("float16", "bfloat16", "uint8", "int8"):
        yield f"cast_{narrow}_float32", _vector_loop({"a": narrow}, "float32", [], "a")
        yield f"cast_float32_{narrow}", _vector_loop({"a": "float32"}, narrow, [], "a")
    for size in (1, 2, 4, 8):  # a temporary leaves its column stride to whoever uses it
        body = f"""\
    cdef Matrix result = Matrix(result_.data, result_.row_stride, result_.column_stride or {size})
    cdef Matrix a = Matrix(a_.data, a_.row_stride, {{}})
    copy_matrix(&result, &a, rows, columns, {size})"""
        yield f"gather_{size}", body.format("a_.column_stride")
        yield f"scatter_{size}", body.format(size)


def _joined_functions() -> Iterator[tuple[str, str]]:
    """Operations that often follow each other, as one. The two round as they would apart."""
    floats = dict.fromkeys("abc", "float32")
    for first, second in (("multiply", "add"), ("add", "multiply"), ("subtract", "multiply")):
        passed = f"simd.in_register({VECTOR[first].format(a='a', b='b')})"
        spelling = VECTOR[second].format(a=passed, b="c")
        yield f"{first}_float32_then_{second}_float32", _vector_loop(floats, "float32", [], spelling)
    for byte in ("uint8", "int8"):
        quantise, dequantise = _traced(FORMULAS[f"to_{byte}_steps"]), _traced(FORMULAS["from_steps"])
        yield f"to_{byte}_steps_float32_then_cast_float32_{byte}", _vector_loop(floats, byte, *quantise)
        yield f"cast_{byte}_float32_then_from_steps_float32", _vector_loop(floats | {"a": byte}, "float32", *dequantise)


def _traced(formula: Formula) -> tuple[list[tuple[str, str, str]], str]:
    """The formula as (type, name, expression) assignments of primitives, and the name of its result."""
    constants, chain = primitive_steps(formula, FLOAT32)
    names, assignments = [*"abc"[: formula.arity], *(f"simd.splat({x.item()!r})" for x in constants)], []
    for index, (op, sources) in enumerate(chain):
        spelling = (VECTOR | MASKED)[op.name].format(**dict(zip("abc", (names[n] for n in sources), strict=False)))
        assignments.append(("vf" if op.dtype == FLOAT32 else "vmask", f"t{index}", spelling))
        names.append(f"t{index}")
    return assignments, names[-1]


def _rows(dtypes: dict[str, str], declarations: list[str], count: str, statements: list[str]) -> str:
    lines = [
        "cdef Int row, i",
        *declarations,
        *(f"cdef Matrix {name}_block = {name}_[0]" for name in dtypes),
        *(f"cdef {dtype}_t* {name}_row" for name, dtype in dtypes.items()),
        "for row in range(rows):",
        *(f"    {n}_row = <{dtype}_t*>({n}_block.data + row * {n}_block.row_stride)" for n, dtype in dtypes.items()),
        f"    for i in range({count}):",
        *(f"        {statement}" for statement in statements),
    ]
    return "\n".join(f"    {line}" for line in lines)


def _scalar_loop(operands: dict[str, str], result: str, spelling: str) -> str:
    declarations = [f"cdef {dtype}_t {name}" for name, dtype in operands.items()]
    statements = [*(f"{name} = {name}_row[i]" for name in operands), f"result_row[i] = <{result}_t>({spelling})"]
    return _rows(operands | {"result": result}, declarations, "columns", statements)


def _vector_loop(operands: dict[str, str], result: str, assignments: list[tuple[str, str, str]], last: str) -> str:
    def access(verb: str, name: str, dtype: str, *value: str) -> str:
        arguments = ", ".join((f"{name}_row + i * LANES", *value, "columns - i * LANES"))
        if dtype == "float32":
            return f"simd.{verb}_upto({arguments})"
        if dtype in ("uint8", "int8"):
            return f"scalars.{verb}_byte(<uint8_t*>{arguments}, {dtype == 'int8'})"
        return f"scalars.{verb}_narrow({arguments}, {dtype == 'bfloat16'})"

    assignments = [("vf", name, access("load", name, dtype)) for name, dtype in operands.items()] + assignments
    declarations = [f"cdef {type_} {name}" for type_, name, _ in assignments]
    statements = [
        *(f"{name} = {spelling}" for _, name, spelling in assignments),
        access("store", "result", result, last),
    ]
    return _rows(operands | {"result": result}, declarations, "ceil_div(columns, LANES)", statements)
