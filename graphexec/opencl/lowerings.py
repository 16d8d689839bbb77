"""Each op's lowerings, in the order in which they are tried. The first that does not decline serves."""

from graphexec.ir.op import Sizes
from graphexec.opencl import attention, block_products, fourier, indexing, movement, products, rows, windows
from graphexec.opencl.blocks import BlockWeights
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.bits import BitCast
from graphexec.ops.fourier import Fourier
from graphexec.ops.fused import Fused
from graphexec.ops.kv_cache import UpdateCache
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import Concat, Interleave, Iota, Pad, Take
from graphexec.ops.norms import LayerNorm, RMSNorm, Softmax
from graphexec.ops.ordering import Accumulate, ArgReduce
from graphexec.ops.quantised import BlockMatMul
from graphexec.ops.reductions import Reduce
from graphexec.ops.scatter import FlatIndex, TakeAlong
from graphexec.ops.windows import Conv, Pool
from graphexec.plan.lowering import Lowerings
from graphexec.plan.movement import lower_bit_cast, lower_concat, lower_interleave, lower_pad
from graphexec.plan.products import lower_lone_filter

LOWERINGS: Lowerings = {
    MatMul: [products.lower_matmul],
    BlockMatMul: [block_products.lower_block_gemv, block_products.lower_block_gemm],
    BlockWeights: [block_products.lower_block_weights],
    Conv: [windows.lower_depthwise, lower_lone_filter, windows.lower_pointwise, windows.lower_convolution],
    Pool: [windows.lower_pool],
    Fourier: [fourier.lower_fourier],
    Attention: [attention.lower_attention],
    UpdateCache: [attention.lower_update_cache],
    Rotary: [attention.lower_rotary],
    Softmax: [rows.lower_norm],
    LayerNorm: [rows.lower_norm],
    RMSNorm: [rows.lower_norm],
    Reduce: [rows.lower_reduce],
    ArgReduce: [rows.lower_arg_reduce],
    Accumulate: [rows.lower_accumulate],
    Fused: [movement.lower_elementwise],
    Concat: [lower_concat],
    BitCast: [lower_bit_cast],
    Interleave: [lower_interleave],
    Pad: [lower_pad],
    Iota: [movement.lower_count],
    Sizes: [movement.lower_count],
    Take: [indexing.lower_take],
    TakeAlong: [indexing.lower_take_along],
    FlatIndex: [indexing.lower_flat_index],
}
