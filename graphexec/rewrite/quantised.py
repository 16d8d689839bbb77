"""Keep a quantised model's tensors as int8 from layer to layer.

Files spell integer arithmetic as floats between Dequantize and Quantize. A product of dequantised operands becomes
`Rescaled`, and takes in the Quantize after it as `Requantised`. Ops that only pick elements work on the codes.
"""

from typing import NamedTuple

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT32, INT8, UINT8
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ops import formulas
from graphexec.ops.elementwise import Elementwise, cast, formula_of
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Pad, Take
from graphexec.ops.quantised import (
    Dequantize,
    DynamicQuantize,
    IntegerConv,
    IntegerMatMul,
    Quantize,
    dynamic_quantize,
    limits,
)
from graphexec.ops.rescaled import Grid, Requantised, Rescaled, Sum
from graphexec.ops.views import Reshape, View, reshape, transpose
from graphexec.ops.windows import Conv, Pool
from graphexec.rewrite import blocks, layout, tables
from graphexec.rewrite.engine import Rules, is_shared, latest, rewrite
from graphexec.rewrite.shapes import axis_order, inverse_order, reshape_operand, with_rank

rules = Rules()

_CLAMPS = (formulas.relu, formulas.maximum, formulas.minimum)
_SCALINGS = (formulas.multiply, formulas.divide)
_DEEPEST = 2**31 // 255**2  # products whose sum surely fits int32


def keep_integers(graph: Graph, simplify: Rules) -> Graph:
    """Transposes are sunk in the same pass, since they stand between each convolution and its Quantize."""
    if not any(isinstance(node.op, Dequantize | IntegerMatMul | IntegerConv) for node in graph.live_nodes()):
        return graph
    return rewrite(graph, Rules(simplify, layout.rules, rules, blocks.rules, tables.rules))


class Coded(NamedTuple):
    """Real numbers as they are stored."""

    codes: Value  # int8 or uint8
    scale: Value
    zero: Value


def _coded(x: Value) -> Coded | None:
    """`x` as int8 codes, if it is a view of dequantised ones."""
    op = x.op
    if isinstance(op, Dequantize):
        is_plain = op.blocks is None and x.dtype == FLOAT32 and x.node.inputs[0].dtype in (INT8, UINT8)
        return Coded(x.node.inputs[0], *map(_tidied, x.node.inputs[1:])) if is_plain else None
    if not isinstance(op, View | Reshape) or (inner := _coded(x.node.inputs[0])) is None:
        return None
    shape = inner.codes.shape
    parameters = inner[1:]
    if isinstance(op, Reshape):
        return Coded(reshape(inner.codes, x.shape), *(reshape_operand(p, shape, x.shape) for p in parameters))
    if order := op.permutation(shape):
        return Coded(op(inner.codes), *(transpose(with_rank(p, x.ndim), order) if p.ndim else p for p in parameters))
    return None if any(p.ndim for p in parameters) else inner._replace(codes=op(inner.codes))


def _tidied(parameter: Value) -> Value:
    """As a scalar, if it is one number however often."""
    if parameter.ndim and parameter.data and parameter.data.size:
        array = parameter.data.array()
        return parameter.graph.constant(array.flat[0]) if (array == array.flat[0]).all() else parameter
    return reshape(parameter, ()) if parameter.size == 1 else parameter


def _per_column(parameter: Value) -> Value | None:
    """As a scalar or a vector, if it varies along the last axis only."""
    if parameter.size == 1:
        return reshape(parameter, ())
    return reshape(parameter, parameter.shape[-1:]) if parameter.size == parameter.shape[-1] else None


def _grid(scale: Value, zero: Value) -> Grid | None:
    """For constants that serve a whole tensor, and with which rounding keeps order and loses nothing twice."""
    if zero.scalar is None or zero.dtype not in (INT8, UINT8) or scale.dtype != FLOAT32:
        return None
    lowest, highest = map(int, limits(zero.dtype))
    return Grid(zero.dtype, scale.scalar, zero.scalar, lowest, highest) if 1e-18 < (scale.scalar or 0) < 1e18 else None


def _on_grid(x: Value) -> tuple[Value, Grid] | None:
    coded = _coded(x)
    return (coded.codes, grid) if coded and (grid := _grid(coded.scale, coded.zero)) else None


def _rescaled(product: IntegerMatMul | IntegerConv, x: Coded, weights: Coded) -> Value | None:
    scale, zero = _per_column(weights.scale), _per_column(weights.zero)
    if x.scale.ndim or x.zero.ndim or scale is None or zero is None:
        return None
    return Rescaled(product)(x.codes, weights.codes, x.zero, zero, x.scale, scale)


@rules.on(MatMul, Conv)
def multiply_int8(op: MatMul | Conv, result: Value, x: Value, weights: Value) -> Value | None:
    if (left := _coded(x)) is None or (right := _coded(weights)) is None:
        return None
    if size.less(_DEEPEST, size.product(weights.shape[:-1]) if isinstance(op, Conv) else x.shape[-1]):
        return None
    return _rescaled(IntegerConv(op.window, op.groups) if isinstance(op, Conv) else IntegerMatMul(), left, right)


@rules.on(formulas.multiply)
def recognise_rescaling(op: Elementwise, result: Value, *operands: Value) -> Value | None:
    """Dynamic quantisation casts the sums, and multiplies them by the product of two scales."""
    for real, scale in (operands, operands[::-1]):
        if formula_of(real) is not cast or real.type != result.type or result.dtype != FLOAT32:
            continue
        node = real.node.inputs[0].node
        if isinstance(node.op, IntegerMatMul | IntegerConv) and not is_shared(real):
            x, weights, x_zero, weights_zero = node.inputs
            is_split = formula_of(scale) is formulas.multiply and scale.node.inputs[0].ndim == 0
            x_scale, weights_scale = scale.node.inputs if is_split else (result.graph.constant(1, FLOAT32), scale)
            if weights_scale.size in (1, weights.shape[-1]):
                left = Coded(x, x_scale, _tidied(x_zero))
                return _rescaled(node.op, left, Coded(weights, weights_scale, _tidied(weights_zero)))
    return None


@rules.on(Pool, Take)
def pick_among_int8(op: Op, result: Value, x: Value, *others: Value) -> Value | None:
    if (isinstance(op, Pool) and op.kind != "max") or (found := _on_grid(x)) is None:
        return None
    return found[1].decode(op(found[0], *others))


@rules.on(DynamicQuantize)
def sink_past_dynamic_quantisation(op: DynamicQuantize, result: Value, x: Value) -> tuple[Value, ...] | None:
    if (order := axis_order(x)) is None:
        return None
    quantised, scale, zero = dynamic_quantize(transpose(x, inverse_order(order)))
    return transpose(quantised, order), scale, zero


@rules.on(Quantize)
def quantise_before_moving(op: Quantize, result: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    if op.blocks or scale.ndim or zero.ndim or is_shared(x):
        return None
    if isinstance(x.op, Concat | Pad | Reshape):
        return x.op(*(op(part, scale, zero) for part in x.node.inputs))
    return None


@rules.on(Quantize)
def requantise(op: Quantize, result: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    if op.blocks or (grid := _grid(scale, zero)) is None:
        return None
    while formula_of(x) in _CLAMPS and (narrower := _clamped(grid, x)):
        grid = narrower
        x = x.node.inputs[0]
    if (found := _on_grid(x)) and found[1].coding == grid.coding:
        return _within(found[0], grid)
    if is_shared(x):
        return None
    product = _requantised_product(x, grid)
    return _requantised_sum(x, grid) if product is None else product


def _clamped(grid: Grid, clamp: Value) -> Grid | None:
    """Rounding keeps order, so a bound on the real numbers is a bound on the codes."""
    bound = 0 if formula_of(clamp) is formulas.relu else clamp.node.inputs[1].scalar
    if bound is None or np.isnan(bound) or clamp.node.inputs[0].shape != clamp.shape:
        return None
    with np.errstate(over="ignore"):
        byte = int(np.clip(np.rint(np.float32(bound) / np.float32(grid.scale)) + grid.zero, grid.low, grid.high))
    return grid._replace(high=byte) if formula_of(clamp) is formulas.minimum else grid._replace(low=byte)


def _within(x: Value, grid: Grid) -> Value:
    if (grid.low, grid.high) == limits(grid.dtype):
        return x
    if isinstance(op := x.op, Requantised) and not is_shared(x):
        last = op.sum.result if op.sum else op.grid
        low, high = (min(max(bound, grid.low), grid.high) for bound in (last.low, last.high))
        last = last._replace(low=low, high=high)
        op = op.replace(sum=op.sum._replace(result=last)) if op.sum else Requantised(op.product, last)
        return op(*x.node.inputs)
    return x.clip(grid.low, grid.high)


def _requantised_product(x: Value, grid: Grid) -> Value | None:
    x, links = _before_scalars(x)
    terms = x.node.inputs if formula_of(x) is formulas.add else (x, x.graph.constant(0, FLOAT32))
    for product, bias in (terms, terms[::-1]):
        if not isinstance(product.op, Rescaled) or product.shape != x.shape or is_shared(product):
            continue
        if (row := _per_column(bias)) is None:
            continue
        *operands, x_scale, weights_scale = product.node.inputs
        ends = x.graph.constant(np.array([-1, 1], FLOAT32) * np.finfo(FLOAT32).max)
        for link in links:
            numbers = link.inputs[1:]
            ends = link.op(ends, *numbers)
            row = row if formula_of(link.outputs[0]) in _CLAMPS else link.op(row, *numbers)
            x_scale = link.op(x_scale, *numbers) if formula_of(link.outputs[0]) in _SCALINGS else x_scale
        return Requantised(product.op.product, grid)(*operands, x_scale, weights_scale, row, ends)
    return None


def _before_scalars(x: Value) -> tuple[Value, list[Node]]:
    """What `x` was before it was scaled, shifted and clamped by single numbers, and those steps in order."""
    links: list[Node] = []
    while formula_of(x) in (formulas.add, *_SCALINGS, *_CLAMPS):
        source, *numbers = x.node.inputs
        divides_by_zero = formula_of(x) is formulas.divide and numbers[0].scalar == 0
        if any(number.ndim for number in numbers) or is_shared(source) or divides_by_zero:
            break
        links.append(x.node)
        x = source
    return x, links[::-1]


def _requantised_sum(x: Value, grid: Grid) -> Value | None:
    if formula_of(x) is not formulas.add:
        return None
    first, second = map(_on_grid, x.node.inputs)
    if first is None or second is None:
        return None
    if latest([first[0], second[0]]) is second[0]:
        first, second = second, first
    product, own = first
    residual, residual_grid = second
    op = product.op
    if not isinstance(op, Requantised) or op.sum or own.coding != op.grid.coding or product.shape != x.shape:
        return None
    is_read_as_floats = any(is_shared(term) and term.node.inputs[0] is product for term in x.node.inputs)
    if product is residual or is_shared(product) or is_read_as_floats:
        return None
    return op.replace(sum=Sum(residual_grid, grid))(*product.node.inputs, residual)
