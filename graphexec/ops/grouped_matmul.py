"""Products in which each row picks its own matrix of weights, as a token picks experts."""

from graphexec.errors import ShapeError
from graphexec.ir import size
from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.op import Op
from graphexec.ir.size import Dim
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.movement import require_integers, take
from graphexec.ops.operands import require_one_dtype
from graphexec.ops.quantised import BlockMatMul
from graphexec.ops.scatter import take_along_axis
from graphexec.ops.views import expand_dims, reshape, squeeze


def _require_fit(x: Value, groups: Value, weights: Value, rank: int) -> None:
    require_integers("grouped matmul", groups)
    if x.ndim != 2 or weights.ndim != rank or not size.same_shape(groups.shape, x.shape[:1]):
        raise ShapeError(
            f"grouped matmul: rows {x.shape}, groups {groups.shape} and weights {weights.shape} do not fit"
        )


def _chosen(products: Value, groups: Value, count: Dim, columns: Dim) -> Value:
    """From each row's products with every group's columns."""
    by_group = reshape(products, (products.shape[0], count, columns))
    return squeeze(take_along_axis(by_group, expand_dims(groups, (1, 2)), 1), 1)


class GroupedMatMul(Op):
    """x[row] @ weights[groups[row]].T, for weights of shape (groups, N, K). It is fastest on rows sorted by group."""

    def infer(self, x: Value, groups: Value, weights: Value) -> TensorType:
        _require_fit(x, groups, weights, 3)
        if not size.equal(x.shape[1], weights.shape[2]):
            raise ShapeError(f"grouped matmul: rows {x.shape} and weights {weights.shape} do not fit")
        return TensorType(require_one_dtype("grouped matmul", x, weights), (x.shape[0], weights.shape[1]))

    def expand(self, x: Value, groups: Value, weights: Value) -> Value:
        count, columns, _ = weights.shape
        if size.less(x.shape[0], count):
            return squeeze(take(weights, groups, 0) @ expand_dims(x, 2), 2)
        return _chosen(x @ flatten(weights, 0, 1).T, groups, count, columns)


class GroupedBlockMatMul(Op):
    """As `GroupedMatMul`, with the operands of `product` stacked along a first axis."""

    product: BlockMatMul
    folds = False

    def infer(self, x: Value, groups: Value, packed: Value, scales: Value, zero_points: Value) -> TensorType:
        _require_fit(x, groups, packed, 4)
        dtype = self.product.infer(x, *side_by_side(packed, scales, zero_points)).dtype
        return TensorType(dtype, (x.shape[0], packed.shape[1]))

    def expand(self, x: Value, groups: Value, packed: Value, scales: Value, zero_points: Value) -> Value:
        return _chosen(self.product(x, *side_by_side(packed, scales, zero_points)), groups, *packed.shape[:2])


def side_by_side(*stacks: Value) -> list[Value]:
    """All groups' columns as those of one matrix."""
    return [flatten(stack, 0, 1) if stack.ndim else stack for stack in stacks]
