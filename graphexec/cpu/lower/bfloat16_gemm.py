"""Products of bfloat16 by constant bfloat16, on CPUs whose instruction for them outruns float32's."""

import numpy as np

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage
from graphexec._kernels.runtime.cpu_info import FEATURES
from graphexec.cpu import structs, tuning
from graphexec.cpu.chain import post_ops
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.ops.matmul import BFloat16MatMul
from graphexec.plan.lowering import Call, takes_post_ops

IS_FASTER = tuning.CPU.bfloat16_words > 1 and "avx512bf16" in FEATURES and VECTOR_LANES == 16


@takes_post_ops
def lower_bfloat16_matmul(planner: CpuPlanner, op: BFloat16MatMul, call: Call) -> None:
    """Two neighbours along the depth make a word, and words are packed and moved as floats are."""
    post_ops.check(call, in_place=False)
    left = call.inputs[0]
    data = call.inputs[1].data
    assert data

    def pack() -> float_weights.Packed:
        packed = float_weights.pack(_as_words(data.array())[None], float_weights.Format(), planner.threads)
        data.keep_elsewhere(lambda: _from_words(float_weights.unpack(packed)[0]))
        return packed

    panels = planner.resources.get((data, "bfloat16 words"), pack).panels
    a = planner.dense(left)
    arguments = structs.Gemm(
        rows=left.size // left.shape[-1],
        matrices=1,
        a=structs.Strided(data=a, row_stride=panels.depth, column_stride=1),
        b=panels.replace(storage=Storage.BFLOAT16_WORDS),
        post=post_ops.encode(planner, call),
    )
    planner.emit("gemm bfloat16 words", arguments)


def _as_words(matrix: Array) -> Array:
    bits = matrix.view(np.uint32)
    return np.asarray(bits[0::2] >> 16 | bits[1::2]).view(FLOAT32)


def _from_words(words: Array) -> Array:
    bits = words.view(np.uint32)
    return np.stack([bits << 16, bits >> 16 << 16], 1).reshape(-1, words.shape[1]).view(FLOAT32)
