"""Random numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphexec.ir import size
from graphexec.ir.dtypes import Array, DType, TensorType
from graphexec.ir.op import Op
from graphexec.ir.size import Shape


@dataclass(frozen=True)
class Draw(Op):
    """Standard normal numbers, or uniform ones in [0, 1). With a seed, every run draws the same."""

    distribution: Literal["normal", "uniform"]
    shape: Shape
    dtype: DType  # float32 or float64
    seed: int | None
    label: str  # keeps independent draws from being merged
    folds = False

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        generator = np.random.default_rng(self.seed)
        draw = generator.standard_normal if self.distribution == "normal" else generator.random
        return np.asarray(draw([size.sample(length) for length in self.shape], self.dtype))
