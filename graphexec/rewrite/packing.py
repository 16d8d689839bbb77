"""Compute an encoder's real tokens only, packed into one sequence.

What comes of the embeddings stays packed through every op that treats tokens apart, and through attention, whose
queries each see the span of their own sentence. Any other reader gets it unpacked, with zeros for the padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphexec.ir import size
from graphexec.ir.graph import Graph, Node, Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim, Shape
from graphexec.ops.attention import Attention, Masking, Rotary
from graphexec.ops.elementwise import Elementwise
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Take, concatenate, take
from graphexec.ops.norms import RowOp
from graphexec.ops.quantised import BlockMatMul, Dequantize, DynamicQuantize, IntegerMatMul, Quantize
from graphexec.ops.reductions import Reduce
from graphexec.ops.views import Reshape, View, broadcast_to, expand_dims, moveaxis, reshape
from graphexec.rewrite import RECOGNISE
from graphexec.rewrite.engine import rewrite
from graphexec.rewrite.shapes import with_rank

MERGED = 0  # as the axis of a value's tokens: it is one with the batch. Otherwise the batch is the first axis.


class Packing(NamedTuple):
    """Where the real tokens are. All are int64."""

    indices: Value  # (real,): each one's flat position in (batch, tokens)
    places: Value  # (batch, tokens): each one's position among the real ones; for padding, their count
    starts: Value  # (real,): the place of the first of its sentence
    ends: Value  # (real,): the place after the last


class _Step(NamedTuple):
    """How to compute a node's real tokens: an op, and the axis of each operand's tokens; None if it has none."""

    op: Op
    axes: Sequence[int | None]


def pack_tokens(padded: Graph, target: Graph, packing: Packing, ids: str, mask: str) -> dict[str, Value]:
    """The outputs of `padded`, built in `target`, which has its inputs. `ids` and `mask` name two of them."""
    size.same_shape(packing.places.shape, padded.inputs[mask].shape)
    for bounds in (packing.starts, packing.ends):
        size.same_shape(bounds.shape, packing.indices.shape)
    size.same_shape(padded.inputs[ids].shape, padded.inputs[mask].shape)  # not so in a decoder, which stays as it is
    graph = rewrite(padded, RECOGNISE)
    packer = _Packer(target, packing)
    from_ids = {graph.inputs[ids]}
    outer = target.origin
    packer.whole.update({value: target.inputs[name] for name, value in graph.inputs.items()})
    for node in graph.live_nodes():
        if node.outputs[0] not in packer.whole:
            target.origin = node.origin
            reads_ids = not from_ids.isdisjoint(node.inputs)
            if not packer.add_packed(node, is_lookup=isinstance(node.op, Take) and node.inputs[1] in from_ids):
                packer.whole.update(zip(node.outputs, target.apply(node.op, packer.unpacked(node.inputs)), strict=True))
                from_ids.update(node.outputs if reads_ids and node.outputs[0].dtype.kind in "iu" else ())
    target.origin = outer
    return dict(zip(graph.outputs, packer.unpacked(list(graph.outputs.values())), strict=True))


class _Packer:
    def __init__(self, target: Graph, packing: Packing) -> None:
        self.whole: dict[Value, Value] = {}
        self._axes: dict[Value, int] = {}  # of the values that are only computed packed
        self._packed: dict[tuple[Value, int], Value] = {}
        self._target = target
        self._packing = packing
        self._batch, self._tokens = map(size.resolve, packing.places.shape)
        self._real = size.resolve(packing.indices.shape[0])

    def add_packed(self, node: Node, is_lookup: bool) -> bool:
        """Compute the node on real tokens, if it reads values that are packed or is the lookup of embeddings."""
        held = {index: self._axes[x] for index, x in enumerate(node.inputs) if x in self._axes}
        result = node.outputs[0]
        if not (held or is_lookup):
            return False
        if isinstance(node.op, Attention):
            return self._add_attention(node.op, node, held)
        for axis in range(result.ndim):
            step = self._step(node, axis)
            if step and all(step.axes[index] == own for index, own in held.items()):
                first, *scalars = self._apply(node, step)
                self._hold(result, axis, first)
                self.whole.update(zip(node.outputs[1:], scalars, strict=True))
                return True
        return False

    def unpacked(self, values: Sequence[Value]) -> list[Value]:
        for x in values:
            if x not in self.whole:
                axis = self._axes[x]
                rows = self._packed[x, axis] if axis == MERGED else moveaxis(self._packed[x, axis], axis, 1)[0]
                zeros = broadcast_to(self._target.constant(0, x.dtype), (1, *rows.shape[1:]))
                spread = take(concatenate([rows, zeros]), self._packing.places, 0)
                self.whole[x] = reshape(spread, x.shape) if axis == MERGED else moveaxis(spread, 1, axis)
        return [self.whole[x] for x in values]

    def _hold(self, x: Value, axis: int, packed: Value) -> None:
        self._axes[x] = axis
        self._packed[x, axis] = packed

    def _apply(self, node: Node, step: _Step) -> tuple[Value, ...]:
        rank = node.outputs[0].ndim
        operands = [
            self.unpacked([x])[0]
            if axis is None
            else self._real_tokens(x, axis, rank if _broadcasts(node.op) else x.ndim)
            for x, axis in zip(node.inputs, step.axes, strict=True)
        ]
        return self._target.apply(step.op, operands)

    def _real_tokens(self, x: Value, axis: int, rank: int) -> Value:
        """`axis` counts in `x` as it broadcasts to `rank`. It is computed packed if it can be, else picked from."""
        if rank == x.ndim and (x, axis) not in self._packed:
            step = self._step(x.node, axis) if len(x.node.outputs) == 1 else None
            self._packed[x, axis] = self._apply(x.node, step)[0] if step else self._picked(self.unpacked([x])[0], axis)
        return self._packed[x, axis] if rank == x.ndim else self._picked(with_rank(self.unpacked([x])[0], rank), axis)

    def _picked(self, x: Value, axis: int) -> Value:
        indices = self._packing.indices
        if axis == MERGED:
            return take(x, indices, 0)
        x = moveaxis(x, axis, 1)
        if not size.equal(x.shape[1], self._tokens):  # it is broadcast
            indices = indices // self._tokens
        elif not size.equal(x.shape[0], self._batch):
            indices = indices % self._tokens
        rows = take(reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])), indices, 0)
        return moveaxis(expand_dims(rows, 0), 1, axis)

    def _add_attention(self, op: Attention, node: Node, held: dict[int, int]) -> bool:
        """A mask that depends on the query, as a relative bias does, needs the tokens at their own positions."""
        masking = op.masking(node.inputs[3:])
        if held != {0: 2, 1: 2, 2: 2} or masking.mask is None:
            return False
        result = node.outputs[0]
        mask = with_rank(masking.mask, 4)
        if len(masking.given) == 1 and mask.shape[2:] == (1, self._tokens):
            spans = (expand_dims(bound, 1) for bound in (self._packing.starts, self._packing.ends))
            given = Masking(self._real_tokens(masking.mask, 3, 4), *spans).given
            q, k, v = (self._packed[x, 2] for x in node.inputs[:3])
            self._hold(result, 2, op.replace(optional=tuple(given))(q, k, v, *given.values()))
        else:
            self._hold(result, 2, self._picked(op(*self.unpacked(node.inputs)), 2))
        return True

    def _has_tokens(self, shape: Shape, axis: int) -> bool:
        if axis == MERGED:
            return shape[:1] == (self._batch * self._tokens,)
        return axis < len(shape) and (shape[0], shape[axis]) == (self._batch, self._tokens)

    def _packed_shape(self, shape: Shape, axis: int) -> Shape:
        return (self._real, *shape[1:]) if axis == MERGED else (1, *shape[1:axis], self._real, *shape[axis + 1 :])

    def _step(self, node: Node, axis: int) -> _Step | None:
        """For a result with its tokens along `axis`. None unless the op treats them apart."""
        op = node.op
        operands = node.inputs
        result = node.outputs[0]
        if not (operands and self._has_tokens(result.shape, axis)):
            return None
        is_last = axis == result.ndim - 1
        if _broadcasts(op) and not (is_last and isinstance(op, RowOp | Rotary)):
            shapes = [(1,) * (result.ndim - x.ndim) + x.shape for x in operands]
            return _Step(op, [None if (shape[0], shape[axis]) == (1, 1) else axis for shape in shapes])
        if isinstance(op, MatMul | IntegerMatMul | BlockMatMul) and not is_last:
            is_dense = all(x.ndim <= 2 for x in operands[1:2]) and all(x.ndim <= 1 for x in operands[2:3])
            if isinstance(op, BlockMatMul) or (is_dense and operands[0].ndim == result.ndim):
                return _Step(op, [axis, *[None] * (len(operands) - 1)])
        if isinstance(op, Take) and op.axis == 0 and operands[0].data and axis < operands[1].ndim < result.ndim:
            return _Step(op, [None, axis])
        if isinstance(op, DynamicQuantize) or (isinstance(op, Concat) and op.axis not in (0, axis)):
            return _Step(op, [axis] * len(operands))
        if isinstance(op, Reduce) and {0, axis}.isdisjoint(op.axes):
            return _Step(op, [axis])
        if isinstance(op, Reshape):
            return self._reshape_step(operands[0].shape, op.shape, axis)
        return self._view_step(op, operands[0].shape, axis) if isinstance(op, View) else None

    def _reshape_step(self, old: Shape, new: Shape, axis: int) -> _Step | None:
        """Only axes of size 1 may lie between the batch and the tokens."""
        sources = [source for source in (*range(1, len(old)), MERGED) if self._has_tokens(old, source)]
        if sources and all(length == 1 for length in (*old[1 : sources[0]], *new[1:axis])):
            return _Step(Reshape(self._packed_shape(new, axis)), sources[:1])
        return None

    def _view_step(self, op: View, old: Shape, axis: int) -> _Step | None:
        source = op.walks[axis].source
        if source is None or (source == MERGED) != (axis == MERGED) or not self._has_tokens(old, source):
            return None
        if op.walks[0].source != 0 or any(
            op.walks[a].step != 1 or op.starts[s] != 0 for a, s in ((0, 0), (axis, source))
        ):
            return None
        lengths: Sequence[Dim] = self._packed_shape(tuple(walk.length for walk in op.walks), axis)
        walks = tuple(walk._replace(length=length) for walk, length in zip(op.walks, lengths, strict=True))
        return _Step(View(op.starts, walks), [source])


def _broadcasts(op: Op) -> bool:
    """Whether the op's operands line up with its result, position by position."""
    return isinstance(op, Elementwise | RowOp | Rotary) or (isinstance(op, Quantize | Dequantize) and not op.blocks)
