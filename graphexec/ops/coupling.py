"""Probabilities of classes, from those of their pairs: the second method of Wu, Lin and Weng (2004)."""

import numpy as np

from graphexec.ir.dtypes import FLOAT32, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op


class PairwiseCoupling(Op):
    """Each row has, for each pair i < j in order, the chance that i beats j.

    The iteration stops where libsvm's does, since that shows in the third digit.
    """

    classes: int
    most_rounds = 100

    @property
    def tolerance(self) -> float:
        return 0.005 / self.classes

    def infer(self, chances: Value) -> TensorType:
        return TensorType(FLOAT32, (chances.shape[0], self.classes))

    def reference(self, chances: Array) -> Array:
        first, second = np.triu_indices(self.classes, 1)
        wins = np.zeros((len(chances), self.classes, self.classes))
        wins[:, first, second] = chances
        wins[:, second, first] = 1 - wins[:, first, second]
        q = np.eye(self.classes) * (wins**2).sum(1)[:, None] - wins * wins.mT
        p = np.full(wins.shape[:2], 1 / self.classes)

        def residuals() -> Array:
            qp = (q * p[:, None]).sum(2)
            return np.asarray((p * qp).sum(1, keepdims=True) - qp)

        for _ in range(self.most_rounds):
            is_unsettled = ~(np.abs(residuals()).max(1) < self.tolerance)
            if not is_unsettled.any():
                break
            for i in range(self.classes):
                p[:, i] += is_unsettled * residuals()[:, i] / q[:, i, i]
                p /= p.sum(1, keepdims=True)
        return p.astype(FLOAT32)
