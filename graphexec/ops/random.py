"""Random numbers."""

from __future__ import annotations

from typing import Literal

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.op import Op
from graphexec.ir.size import Shape


class Draw(Op):
    """Standard normal numbers, or uniform ones in [0, 1). Each run draws new ones."""

    distribution: Literal["normal", "uniform"]
    shape: Shape
    dtype: DType  # float32 or float64
    generator: np.random.Generator | None  # the stream that a seed started
    label: str  # keeps independent draws from being merged
    folds = False

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        generator = self.generator or np.random.default_rng()
        draw = generator.standard_normal if self.distribution == "normal" else generator.random
        return np.asarray(draw([size.sample(length) for length in self.shape], self.dtype))
