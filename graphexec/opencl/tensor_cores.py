"""What kernels/tensor_product.cl needs from Python: packed weights, and its instructions spelt out."""

from typing import Any

import numpy as np

from graphexec.ir.dtypes import TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import ceil_div, product, sample
from graphexec.opencl.planner import THREADS, OpenClPlanner
from graphexec.opencl.program import run_now
from graphexec.opencl.tiling import Tiling
from graphexec.plan.tensor import Tensor

_WIDEST_TILE, _DEEPEST_STEP, _SLAB = 256, 128, 32


def packed(planner: OpenClPlanner, weights: Value) -> Tensor:
    """A stack of matrices as (..., slabs, words), in the layout of kernels/pack.cl. A constant is packed once."""
    *batch, depth, columns = weights.shape
    column_words = _SLAB * planner.planes
    slabs = ceil_div(depth, _DEEPEST_STEP) * (_DEEPEST_STEP // _SLAB)
    layout = TensorType(np.dtype(np.uint32), (*batch, slabs, ceil_div(columns, 16) * 16 * column_words))
    padded = TensorType(layout.dtype, (product(layout.shape) + _WIDEST_TILE * column_words,))  # a last tile overhangs
    if not (data := weights.data):
        target = Tensor.dense(planner.scratch(padded).buffer, layout)
        _pack(planner, planner.tensor(weights), target)
        return target

    def make() -> Any:
        memory = planner.engine.allocate(sample(padded.nbytes))
        _pack(planner, planner.resource(planner.upload(data), weights.type), planner.resource(memory, layout))
        run_now(planner.engine, planner.steps.pop())
        return memory

    return planner.resource(planner.resources.get((data, "tensor cores"), make), layout)


def _pack(planner: OpenClPlanner, b: Tensor, target: Tensor) -> None:
    *batch, depth, columns = b.shape
    count = product(target.shape) // (4 * planner.planes)
    planner.launch(
        "pack",
        "pack",
        ceil_div(count, THREADS),
        {"PLANES": planner.planes, "BATCH_RANK": len(batch)},
        any_size=True,
        b=b,
        out=target,
        count=count,
        slabs=target.shape[-2],
        depth=depth,
        columns=columns,
        batch_shape=batch,
        batch_strides=list(b.strides[:-2]),
        strides=list(b.strides[-2:]),
    )


def constants(tiling: Tiling, planes: int) -> dict[str, int | str]:
    return {
        "THREADS": 2 * tiling.rows,
        "PLANES": planes,
        "STAGES": tiling.stages,
        "MULTIPLY_TF32(sums, a, b, keep)": _instruction(tiling.columns, "k8.f32.tf32.tf32", ""),
        "MULTIPLY_BF16(sums, a, b, keep)": _instruction(tiling.columns, "k16.f32.bf16.bf16", ", 0"),
    }


def _instruction(columns: int, variant: str, transposes: str) -> str:
    """`wgmma` names each of its registers: a thread's sums, its four words of A, then the descriptor of B."""
    count = columns // 2
    sums, a = (", ".join(f"%{n}" for n in numbers) for numbers in (range(count), range(count, count + 4)))
    text = f"wgmma.mma_async.sync.aligned.m64n{columns}{variant} {{{sums}}}, {{{a}}}, %{count + 4}, %{count + 5}, 1, 1"
    outputs = ", ".join(f'"+f"(sums[{n}])' for n in range(count))
    inputs = ", ".join([*(f'"r"(a.s{n})' for n in range(4)), '"l"(b)', '"n"(keep)'])
    return f'asm volatile(SM_90A "{text}{transposes};" : {outputs} : {inputs})'
