"""Finds the KV caches in a model's graph, and respells it so that they grow where they lie.

A cache is a buffer with spare room along its axis of tokens, and a length marker. The model sees the filled part as its
past. New tokens are written behind that, so a run that fails has changed nothing that counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType, TensorType, is_float
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.source import Source, TensorInfo
from graphexec.ops.attention import Attention
from graphexec.ops.kv_cache import UpdateCache
from graphexec.ops.movement import Concat
from graphexec.ops.views import Reshape, View, narrow, reshape


class Cache(NamedTuple):
    input: str
    output: str
    marker: str  # the input that tells its length
    axis: int  # of its tokens
    dtype: DType  # as it is held
    overwrites: bool = False  # whether a run may replace old tokens in place, which a failure would not undo


def find_caches(graph: Graph, pairs: Mapping[str, str], may_narrow: bool) -> tuple[Cache, ...]:
    """Those of the pairs whose output is the input with tokens added. With `may_narrow`, attention's are float16."""
    caches = [
        Cache(name, output, f"the length of {name}", axis, graph.inputs[name].dtype)
        for output, name in pairs.items()
        if (axis := _growing_axis(graph.inputs[name], graph.outputs[output])) is not None
    ]
    if not (may_narrow and caches):
        return tuple(caches)
    from graphexec.rewrite import RECOGNISE, engine  # a stream whose plans are on disk runs without the rewrites

    recognised = engine.rewrite(graph, RECOGNISE)
    readers = recognised.readers()
    return tuple(
        cache._replace(dtype=FLOAT16)
        if cache.dtype == FLOAT32 and _only_attention_reads(recognised.outputs[cache.output], readers)
        else cache
        for cache in caches
    )


def _growing_axis(past: Value, present: Value) -> int | None:
    op = present.op
    operands = present.node.inputs
    if not (operands and operands[0] is past and is_float(past.dtype)):
        return None
    if isinstance(op, UpdateCache):
        return 2
    return op.axis if isinstance(op, Concat) and len(operands) == 2 else None


def _only_attention_reads(x: Value, readers: Mapping[Value, list[Node | None]]) -> bool:
    return len(readers[x]) > 1 and all(_reads_as_cache(node, x, readers) for node in readers[x] if node)


def _reads_as_cache(node: Node, x: Value, readers: Mapping[Value, list[Node | None]]) -> bool:
    if isinstance(node.op, View | Reshape):
        return all(reader and _reads_as_cache(reader, node.outputs[0], readers) for reader in readers[node.outputs[0]])
    return isinstance(node.op, Attention) and any(x is cache for cache in node.inputs[1:3])


def marker(length: int) -> Array:
    """An empty array, whose shape tells a plan how many tokens a cache holds."""
    return np.empty((length, 0), UINT8)


@dataclass(frozen=True)
class InPlaceSource:
    """`source` with a buffer for each cache's input, and their length markers as its last inputs.

    A cache's output is its new marker. Where it could not grow in place, the output is the whole cache.
    """

    source: Source
    caches: tuple[Cache, ...]

    @property
    def inputs(self) -> list[TensorInfo]:
        inputs = {info.name: info for info in self.source.inputs}
        for cache in self.caches:
            shape = inputs[cache.input].shape
            length = shape[cache.axis] if shape and isinstance(shape[cache.axis], int) else None
            shape = shape and (*shape[: cache.axis], length, *shape[cache.axis + 1 :])
            inputs[cache.input] = TensorInfo(cache.input, cache.dtype, shape)
            inputs[cache.marker] = TensorInfo(cache.marker, UINT8, (length, 0))
        return list(inputs.values())

    @property
    def outputs(self) -> Sequence[TensorInfo]:
        return self.source.outputs

    @property
    def variant(self) -> str:
        return repr(self.caches)

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        given = {info.name: graph.inputs[info.name] for info in self.source.inputs}
        spelled = Graph(graph.scope)
        for cache in self.caches:
            given[cache.input] = narrow(given[cache.input], cache.axis, 0, graph.inputs[cache.marker].shape[0])
        for info in self.source.inputs:
            given[info.name] = given[info.name].astype(info.dtype)
            spelled.add_input(info.name, TensorType(info.dtype, given[info.name].shape))
        spelled.outputs = dict(self.source.trace(spelled, outputs))
        readers = spelled.readers()
        growing = {
            spelled.outputs[cache.output].node: cache
            for cache in self.caches
            if _fits_in_place(cache, spelled, readers, graph.inputs[cache.input])
        }
        markers: dict[str, Value] = {}

        def emit(node: Node, op: Op, operands: list[Value]) -> Sequence[Value]:
            if node not in growing:
                return graph.apply(op, operands)
            cache = growing[node]
            present, markers[cache.output] = _grown(graph.inputs[cache.input], cache.axis, op, operands)
            return [present]

        renamed = spelled.replay(graph, given, emit=emit)
        results = {name: renamed[value] for name, value in spelled.outputs.items()}
        return results | {cache.output: results[cache.output].astype(cache.dtype) for cache in self.caches} | markers


def _fits_in_place(cache: Cache, graph: Graph, readers: Mapping[Value, list[Node | None]], buffer: Value) -> bool:
    past = graph.inputs[cache.input]
    present = graph.outputs[cache.output]
    if _growing_axis(past, present) != cache.axis or size.less(buffer.shape[cache.axis], present.shape[cache.axis]):
        return False
    if isinstance(present.op, Concat):
        return True
    # Tokens may go among the old ones, as into a short sequence's padding, so nothing else must read those.
    end = past.shape[2] + present.node.inputs[1].shape[2]
    return len(readers[past]) == 1 and size.equal(present.shape[2], past.shape[2] if cache.overwrites else end)


def _grown(buffer: Value, axis: int, op: Op, operands: list[Value]) -> tuple[Value, Value]:
    """The result of `op` as a view of the buffer, and its length marker."""
    past, added = operands[:2]
    if isinstance(op, UpdateCache):
        length = op.length
        starts = operands[2]
    else:
        length = past.shape[axis] + added.shape[axis]
        starts = buffer.graph.sizes([past.shape[axis]])
    as_heads = [_as_heads(buffer, axis), _as_heads(added.astype(buffer.dtype), axis)]
    whole, new_marker = buffer.graph.apply(UpdateCache(length, in_place=True), [*as_heads, starts])
    return narrow(reshape(whole, buffer.shape), axis, 0, length).astype(past.dtype), new_marker


def _as_heads(x: Value, axis: int) -> Value:
    batch, heads = size.product(x.shape[:axis][:1]), size.product(x.shape[1:axis])
    return reshape(x, (batch, heads, x.shape[axis], size.product(x.shape[axis + 1 :])))
