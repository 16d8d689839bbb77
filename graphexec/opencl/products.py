"""Matrix products. A convolution is one whose rows of A are found through a window."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, ceil_div, less, minimum, product, sample
from graphexec.opencl import tensor_cores
from graphexec.opencl.engine import WARP, Source, TensorCores
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.source import Constants, c_type
from graphexec.opencl.store import are_multiples, is_whole_vectors, store
from graphexec.opencl.tiling import THREADS_ACROSS, Problem, Tiling, portable_tiling, tensor_tiling
from graphexec.ops.matmul import MatMul
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import merge_rows
from graphexec.plan.tensor import Tensor

# For B as it lies: the axes that walk the result's rows, with the strides of A and of B, as `merge_rows` gives them.
Walk = Callable[[Tensor], tuple[Shape, ...]]

_DEEPEST_SPLIT = 1 << 14  # bounds the roundings that a term meets, and so the error, whatever the depth
_FEW_ROWS = 4  # whose eight columns each are one warp's to store
_WORDS_AT_ONCE = 36  # of weights, that a thread of kernels/gemv.cl holds


class Left(NamedTuple):
    """How kernels/product.cl reads A."""

    fields: dict[str, Any]
    spatial: int  # the window's axes
    neighbours: int  # elements of a row that lie together, and aligned


def require_numbers(planner: OpenClPlanner, call: Call) -> None:
    call.require(*planner.numbers)
    planner.check_post_ops(call)


@takes_post_ops
def lower_matmul(planner: OpenClPlanner, op: MatMul, call: Call) -> None:
    require_numbers(planner, call)
    a = planner.tensor(call.inputs[0])
    neighbours = next((count for count in (8, 4) if is_whole_vectors(a, count)), 1)
    left = Left({"a": a, "channel_step": a.strides[-1]}, 0, neighbours)
    if _multiplied_few_rows(planner, call, left):
        return
    multiply(planner, "gemm", call, left, call.inputs[1], lambda b: merge_rows(a, b, call.outputs[0].shape))


def _multiplied_few_rows(planner: OpenClPlanner, call: Call, left: Left) -> bool:
    """Whether kernels/gemv.cl serves, and has been launched."""
    x, weights = call.inputs
    if not (planner.engine.tensor_cores and weights.data and weights.ndim == 2):
        return False
    depth, columns = map(sample, weights.shape)
    a = left.fields["a"].as_matrix()
    if not a or depth > 2 * _DEEPEST_SPLIT or less(_FEW_ROWS, a.shape[0]):
        return False
    if not (b := tensor_cores.packed(planner, weights, a.shape[0], for_gemv=True)):
        return False
    slices = math.ceil(depth / tensor_cores.K_SLICE)
    threads = min(planner.threads, WARP << (slices - 1).bit_length())
    at_once = min(math.ceil(slices * WARP / threads), _WORDS_AT_ONCE // (4 * b.format.planes))
    team: Constants = {"THREADS": threads, "LANES": 4, "SPACING": 1, "Number": "float", "AT_ONCE": at_once}
    planner.launch(
        "gemv",
        f"gemv {b.format.name}",
        ceil_div(columns, 16) * 2,
        {**b.constants, **team, "MOST_ROWS": _FEW_ROWS, "NEIGHBOURS": left.neighbours},
        planner.finish(call, x.dtype, 1),
        **left.fields,
        **b.fields,
        rows=a.shape[0],
        depth=depth,
        columns=columns,
        row_step=a.strides[0],
    )
    return True


def multiply(planner: OpenClPlanner, name: str, call: Call, left: Left, right: Value, walk: Walk) -> None:
    if planner.threads < THREADS_ACROSS:
        raise Declined("the device's work-groups are too small")
    (output,) = call.outputs
    dtype = right.dtype
    depth, columns = right.shape[-2:]
    packed = tensor_cores.packed(planner, right, product(output.shape[:-1]))
    b = packed.b if packed else planner.tensor(right)
    (*batch, rows), a_strides, b_strides = walk(b)
    problem = Problem._make([*map(magnitude, (product(batch), rows, depth, columns)), planner.engine.units])
    generation = packed.generation if packed else TensorCores.NONE
    if packed:
        kernel = "tensor_product"
        has_clusters = planner.engine.has_clusters and generation == TensorCores.HOPPER
        tiling = tensor_tiling(problem, generation, packed.format, has_clusters)
        if tiling.persists and not less(depth, _DEEPEST_SPLIT):
            tiling = tiling._replace(persists=False)
        constants = {**packed.constants, **tensor_cores.constants(generation, tiling, packed.format)}
        constants["CONSTANT_B"] = all(x.buffer.home == "resource" for x in packed.fields.values() if type(x) is Tensor)
        fields = packed.fields
        name += f" {packed.format.name}"
    else:
        kernel = "portable_product"
        constants = {}
        fields = {"b": b, "b_strides": list(b.strides[-2:])}
        tiling = portable_tiling(problem, planner.threads, planner.engine.local_bytes // dtype.itemsize)
    count = tiling.splits if less(depth, tiling.splits * _DEEPEST_SPLIT) else depth // _DEEPEST_SPLIT + 1
    width = 4 if are_multiples([columns], 4, output.size) else 1
    if count != 1:
        partials = planner.scratch(TensorType(dtype, (count, *output.shape)))
        finish = store((), dtype, [], partials, width, planner.engine.has_doubles)
    else:
        finish = planner.finish(call, dtype, width)
    constants |= {
        "Number": c_type(dtype),
        "Four": c_type(dtype, 4),
        "TILE_ROWS": tiling.rows,
        "TILE_COLUMNS": tiling.columns,
        "STEP": tiling.step,
        "WHOLE_COLUMNS": planner.engine.is_gpu and columns % tiling.columns == 0,
        "BATCH_RANK": len(batch),
        "SPATIAL": left.spatial,
        "NEIGHBOURS": left.neighbours,
        "CLUSTER": tiling.cluster,
        "GROUPS": planner.engine.units * tiling.resident,
    }
    if packed and packed.is_even and left.neighbours == 8:
        finish = finish._replace(narrowable={**finish.narrowable, "a": "factor"})
    groups = product(batch) * _tiles(rows, columns, tiling) * tiling.cluster * count
    if tiling.persists:
        fields = {**fields, "tiles": groups}
        groups = minimum(groups, planner.engine.units * tiling.resident)
    planner.launch(
        kernel,
        name,
        groups,
        constants,
        finish,
        target=Source("", generation, tiling.resident, tiling.cluster),
        **left.fields,
        **fields,
        rows=rows,
        depth=depth,
        columns=columns,
        splits=count,
        matrices=product(batch),
        batch_shape=batch,
        a_batch_strides=list(a_strides[:-1]),
        b_batch_strides=list(b_strides[:-1]),
        row_step=a_strides[-1],
    )
    if count != 1:
        _reduce_splits(planner, call, partials, width)


def _tiles(rows: Dim, columns: Dim, tiling: Tiling) -> Dim:
    return ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns)


def _reduce_splits(planner: OpenClPlanner, call: Call, partials: Tensor, width: int) -> None:
    """In a fixed order, so that every run gives the same bits."""
    count, *rows, columns = partials.shape
    planner.launch(
        "split_k_reduce",
        "split-K reduce",
        ceil_div(product(rows) * (columns // width), planner.threads),
        {"Piece": c_type(partials.dtype, width)},
        planner.finish(call, partials.dtype, width),
        x=partials,
        splits=count,
        rows=product(rows),
        pieces=columns // width,
    )
