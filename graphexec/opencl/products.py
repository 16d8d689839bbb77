"""Matrix products. A convolution is one whose rows of A are found through a window."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, ceil_div, less, product
from graphexec.opencl import tensor_cores
from graphexec.opencl.engine import TensorCores
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.source import c_type
from graphexec.opencl.store import are_multiples, is_whole_vectors, store
from graphexec.opencl.tiling import THREADS_ACROSS, Problem, Tiling, portable_tiling, tensor_tiling
from graphexec.ops.matmul import MatMul
from graphexec.plan.lowering import Call, Declined, takes_post_ops
from graphexec.plan.products import merge_rows
from graphexec.plan.tensor import Tensor

# For B as it lies: the axes that walk the result's rows, with the strides of A and of B, as `merge_rows` gives them.
Walk = Callable[[Tensor], tuple[Shape, ...]]

_DEEPEST_SPLIT = 1 << 14  # bounds the roundings that a term meets, and so the error, whatever the depth


class Left(NamedTuple):
    """How kernels/product.cl reads A."""

    fields: dict[str, Any]
    spatial: int  # the window's axes
    by_fours: bool


def require_numbers(planner: OpenClPlanner, call: Call) -> None:
    call.require(*planner.numbers)
    planner.check_post_ops(call)


@takes_post_ops
def lower_matmul(planner: OpenClPlanner, op: MatMul, call: Call) -> None:
    require_numbers(planner, call)
    a = planner.tensor(call.inputs[0])
    left = Left({"a": a, "channel_step": a.strides[-1]}, 0, is_whole_vectors(a, 4))
    multiply(planner, "gemm", call, left, call.inputs[1], lambda b: merge_rows(a, b, call.outputs[0].shape))


def multiply(planner: OpenClPlanner, name: str, call: Call, left: Left, right: Value, walk: Walk) -> None:
    if planner.threads < THREADS_ACROSS:
        raise Declined("the device's work-groups are too small")
    (output,) = call.outputs
    dtype = right.dtype
    depth, columns = right.shape[-2:]
    b, format_, fields = tensor_cores.packed(planner, right) or (planner.tensor(right), None, {})
    (*batch, rows), a_strides, b_strides = walk(b)
    problem = Problem._make([*map(magnitude, (product(batch), rows, depth, columns)), planner.engine.units])
    generation = planner.engine.tensor_cores if format_ else TensorCores.NONE
    if format_:
        kernel = "tensor_product"
        tiling = tensor_tiling(problem, generation, format_)
        constants = {**tensor_cores.constants(generation, tiling, format_), "CONSTANT_B": bool(right.data)}
        name += f" {format_.name}"
    else:
        kernel = "portable_product"
        constants = {}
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
        "BY_FOURS": left.by_fours,
    }
    planner.launch(
        kernel,
        name,
        product(batch) * _tiles(rows, columns, tiling) * count,
        constants,
        finish,
        tensor_cores=generation,
        resident=tiling.resident,
        **left.fields,
        **fields,
        b=b,
        b_strides=list(b.strides[-2:]),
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
