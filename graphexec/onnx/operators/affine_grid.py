"""The positions at which `GridSample` reads an image, in order to transform it."""

from __future__ import annotations

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim
from graphexec.onnx.registry import operator
from graphexec.ops.movement import iota
from graphexec.ops.views import reshape


@operator("AffineGrid")
def affine_grid(theta: Value, shape: list[Dim], *, align_corners: int = 0) -> Value:
    batch, _, *space = shape
    rank = len(space)
    if not size.same_shape(theta.shape, (batch, rank, rank + 1)):
        raise ShapeError(f"matrices of shape {theta.shape} do not fit images of shape {tuple(shape)}")
    matrices = reshape(widen_float(theta), (batch, *[1] * rank, rank, rank + 1))
    grid = matrices[..., rank]
    for axis, length in enumerate(space):
        offsets = (2 * iota(theta.graph, length) - (length - 1)).astype(matrices.dtype)
        centres = offsets / (size.maximum(length - 1, 1) if align_corners else length)
        column = rank - 1 - axis  # x comes first, and is the last axis
        grid = grid + matrices[..., column] * reshape(centres, (length, *[1] * (column + 1)))
    return grid.astype(theta.dtype)
