"""Operators that draw random numbers."""

from __future__ import annotations

from typing import Literal

import numpy as np

from graphexec.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from graphexec.ir.graph import Graph, Value
from graphexec.ir.size import Shape
from graphexec.onnx.file.document import Node
from graphexec.onnx.file.schema import dtype_of
from graphexec.onnx.registry import operator, trains_before_opset_7
from graphexec.ops import reductions
from graphexec.ops.formulas import where
from graphexec.ops.norms import softmax
from graphexec.ops.ordering import cumsum
from graphexec.ops.random import Draw
from graphexec.ops.views import broadcast_to, expand_dims


def _draw(distribution: Literal["normal", "uniform"], graph: Graph, node: Node, shape: Shape, dtype: DType) -> Value:
    """A seed starts a stream, which the node keeps for all its plans."""
    seed = node.attributes.get("seed")
    if seed is not None and node.generator is None:
        node.generator = np.random.default_rng(np.array(seed, FLOAT64).view(np.uint64).item())
    precision = FLOAT64 if dtype == FLOAT64 else FLOAT32
    return graph.apply(Draw(distribution, shape, precision, node.generator, node.outputs[0]))[0]


def _type_like(like: Value | None, shape: Shape, dtype: int) -> tuple[Shape, DType]:
    return (
        (tuple(shape), dtype_of(dtype or 1)) if like is None else (like.shape, dtype_of(dtype) if dtype else like.dtype)
    )


@operator("RandomNormal", "RandomNormalLike", draws=True)
def random_normal(
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    graph: Graph,
    node: Node,
) -> Value:
    shape, result = _type_like(like, shape, dtype)
    return (_draw("normal", graph, node, shape, result) * scale + mean).astype(result)


@operator("RandomUniform", "RandomUniformLike", draws=True)
def random_uniform(
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    graph: Graph,
    node: Node,
) -> Value:
    shape, result = _type_like(like, shape, dtype)
    return (_draw("uniform", graph, node, shape, result) * (high - low) + low).astype(result)


@operator("Bernoulli", draws=True)
def bernoulli(p: Value, *, dtype: int = 0, seed: float | None = None, node: Node) -> Value:
    return (_draw("uniform", p.graph, node, p.shape, p.dtype) < p).astype(dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial", draws=True)
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, node: Node) -> Value:
    bounds = cumsum(softmax(logits.astype(FLOAT64)), -1)[:, :-1]
    draws = _draw("uniform", logits.graph, node, (logits.shape[0], sample_size, 1), FLOAT64)
    return reductions.sum(expand_dims(bounds, 1) <= draws, -1).astype(dtype_of(dtype))


@operator("Dropout", draws=True, lacks=trains_before_opset_7)
def dropout(
    x: Value,
    ratio: Value | None = None,
    training: bool = False,
    *,
    seed: int | None = None,
    is_test: int = 1,
    node: Node,
) -> tuple[Value, Value]:
    if not training:
        return x, broadcast_to(x.graph.constant(1, BOOL if node.opset >= 10 else x.dtype), x.shape)
    share = x.graph.constant(0.5, FLOAT32) if ratio is None else ratio.astype(FLOAT32)
    kept = _draw("uniform", x.graph, node, x.shape, FLOAT32) >= share
    return where(kept, x / (1 - share), 0).astype(x.dtype), kept
