"""Putting an image back together from its windows."""

import math

import numpy as np

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Shape
from graphexec.ops.backward.conv import conv_transpose
from graphexec.ops.views import moveaxis, reshape
from graphexec.ops.windows import Window


class Col2Im(Op):
    """From (planes, taps, *positions) to (planes, *space): each pixel is the sum of the taps that lie on it."""

    window: Window
    space: Shape

    def infer(self, columns: Value) -> TensorType:
        return TensorType(columns.dtype, (columns.shape[0], *self.space))

    def expand(self, columns: Value) -> Value:
        taps = [slide.taps for slide in self.window]
        placements = columns.graph.constant(np.eye(math.prod(taps)).reshape(*taps, 1, -1), columns.dtype)
        planes = conv_transpose(moveaxis(columns, 1, -1), placements, self.window, space=self.space)
        return reshape(planes, planes.shape[:-1])
