"""Products with weights that are quantised in blocks."""

from graphexec.ir.dtypes import FLOAT32, UINT8
from graphexec.ir.size import ceil_div, less, product, specialise
from graphexec.opencl.blocks import BlockWeights, reading
from graphexec.opencl.planner import OpenClPlanner, magnitude
from graphexec.opencl.products import lower_matmul
from graphexec.opencl.rows import lanes_for
from graphexec.ops.matmul import MatMul
from graphexec.ops.quantised import BlockMatMul
from graphexec.plan.lowering import Call, Declined, takes_post_ops

_MOST_ROWS = 8  # that each read all the weights
_WORD_BITS = 32
_WORDS_FOR_A_LANE = 4  # as in the kernel


@takes_post_ops
def lower_block_gemv(planner: OpenClPlanner, op: BlockMatMul, call: Call) -> None:
    x, packed, scales, zero_points = call.inputs
    if less(_MOST_ROWS, product(x.shape[:-1])):
        raise Declined("the rows are many")
    depth = specialise(x.shape[-1])
    columns = packed.shape[0]
    if (x.dtype, zero_points.dtype) != (FLOAT32, UINT8) or not packed.data:
        raise Declined(f"no kernel for {x.dtype} with zero points of {zero_points.dtype}, or for weights that vary")
    if op.block * op.bits % _WORD_BITS or depth * op.bits % _WORD_BITS or not depth:
        raise Declined("the weights are not whole words")
    planner.check_post_ops(call)
    a = planner.laid_out(x, lambda tensor: tensor.is_dense and tensor.offset == 0).as_matrix()
    assert a
    lanes = lanes_for(depth * op.bits // _WORD_BITS, _WORDS_FOR_A_LANE, planner.threads)
    own_columns = 4 if magnitude(columns) * lanes >= 4 * planner.threads * planner.engine.units else 1
    count = a.shape[0] * ceil_div(columns, own_columns) * lanes
    threads = max(planner.threads_for(count), lanes)
    weights = reading(planner, op, packed, scales, zero_points)
    team = {"THREADS": threads, "LANES": lanes, "SPACING": 1, "OWN_COLUMNS": own_columns}
    planner.launch(
        "blockwise_gemv",
        f"gemv {op.bits}-bit blocks",
        ceil_div(count, threads),
        {**weights.constants, **team, "Number": "float"},
        planner.finish(call, FLOAT32, 1),
        x=a,
        rows=a.shape[0],
        depth=depth,
        columns=columns,
        **weights.fields,
    )


@takes_post_ops
def lower_block_gemm(planner: OpenClPlanner, op: BlockMatMul, call: Call) -> None:
    x, *parts = call.inputs
    if x.dtype != FLOAT32 or parts[2].dtype not in (UINT8, FLOAT32) or x.ndim < 2:
        raise Declined(f"no kernel for {x.type} with zero points of {parts[2].dtype}")
    weights = BlockWeights(op, specialise(x.shape[-1]))(*parts)
    lower_matmul(planner, MatMul(), call._replace(inputs=(x, weights)))


def lower_block_weights(planner: OpenClPlanner, op: BlockWeights, call: Call) -> None:
    (output,) = call.outputs
    weights = reading(planner, op.product, *call.inputs)
    planner.launch(
        "dequantise",
        "dequantise",
        ceil_div(output.size, planner.threads),
        weights.constants,
        out=planner.result(output, order=(1, 0)),
        depth=op.depth,
        columns=output.shape[1],
        **weights.fields,
    )
