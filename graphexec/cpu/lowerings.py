"""Each op's lowerings, in the order in which they are tried. The first that does not decline serves."""

from graphexec.cpu.lower import (
    attention,
    bfloat16_gemm,
    blockwise_gemm,
    channel_stats,
    col2im,
    conv,
    conv_parts,
    conv_weights,
    depthwise_pool,
    fft,
    gather_scatter,
    gemm,
    grouped_gemm,
    int8,
    linear_attention,
    ml,
    movement,
    nchw_adapter,
    ordering,
    random,
    reduce,
    resample,
    rnn,
    roi_pool,
    row_norms,
    typed_gemm,
    winograd_1d,
    winograd_2d,
    winograd_int8,
)
from graphexec.ir.op import Sizes
from graphexec.ops.attention import Attention, Rotary
from graphexec.ops.backward.conv import ConvWeightGradient, DepthwiseTranspose
from graphexec.ops.backward.pool import MaxPoolGradient, MaxPoolIndices
from graphexec.ops.backward.rnn import NotedRecurrence, RecurrenceGradient
from graphexec.ops.bits import BitCast
from graphexec.ops.channel_norms import GroupMoments, JointMoments
from graphexec.ops.col2im import Col2Im
from graphexec.ops.coupling import PairwiseCoupling
from graphexec.ops.fourier import Fourier
from graphexec.ops.functional.counting import Triangle
from graphexec.ops.fused import Fused, ReducedChain
from graphexec.ops.grouped_matmul import GroupedBlockMatMul, GroupedMatMul
from graphexec.ops.kv_cache import UpdateCache
from graphexec.ops.linear_attention import LinearAttention
from graphexec.ops.lookup import Find
from graphexec.ops.matmul import BFloat16MatMul, MatMul
from graphexec.ops.movement import Concat, Interleave, Iota, Pad, Take
from graphexec.ops.nchw_norms import NchwNormGradient
from graphexec.ops.norms import ColumnNorm, GainGradient, LayerNorm, RMSNorm, RowGradient, Softmax
from graphexec.ops.ordering import Accumulate, ArgReduce, Sort, TopK
from graphexec.ops.quantised import BlockMatMul, DynamicQuantize, IntegerConv, IntegerMatMul, LookUp, TakeBlockColumns
from graphexec.ops.random import Draw
from graphexec.ops.reductions import Reduce
from graphexec.ops.regions import RoiPool
from graphexec.ops.resample import Blend, Pick
from graphexec.ops.rescaled import Requantised, Rescaled
from graphexec.ops.rnn import Recurrence
from graphexec.ops.scatter import FlatIndex, Scatter, SumMessages, TakeAlong
from graphexec.ops.trees import TreeEnsemble
from graphexec.ops.windows import Conv, Pool
from graphexec.plan.lowering import Lowerings
from graphexec.plan.movement import lower_bit_cast, lower_interleave, lower_pad
from graphexec.plan.products import lower_lone_filter

LOWERINGS: Lowerings = {
    # Matrix products
    MatMul: [
        typed_gemm.lower_gram,
        gemm.lower_few_columns,
        gemm.lower_thin,
        gemm.lower_matmul,
        typed_gemm.lower_typed_gemv,
        typed_gemm.lower_typed_gemm,
    ],
    BFloat16MatMul: [bfloat16_gemm.lower_bfloat16_matmul] if bfloat16_gemm.IS_FASTER else [],
    BlockMatMul: [blockwise_gemm.lower_block_matmul],
    GroupedMatMul: [grouped_gemm.lower_grouped_matmul],
    GroupedBlockMatMul: [grouped_gemm.lower_grouped_block_matmul],
    # Convolution and pooling
    Conv: [
        conv_parts.lower_tap_by_tap,
        conv_parts.lower_few_filters,
        lower_lone_filter,
        winograd_2d.lower_dilated,
        winograd_2d.lower_winograd,
        winograd_1d.lower_winograd_1d,
        conv_parts.lower_long_depthwise,
        depthwise_pool.lower_depthwise,
        conv.lower_blocks_as_taps,
        conv.lower_pointwise,
        conv.lower_taps_as_columns,
        conv.lower_channels_as_taps,
        conv.lower_direct,
        conv.lower_im2col,
    ],
    DepthwiseTranspose: [depthwise_pool.lower_depthwise_transpose],
    Pool: [depthwise_pool.lower_nchw_pool, depthwise_pool.lower_pool, int8.lower_int8_pool],
    Col2Im: [col2im.lower_col2im],
    RoiPool: [roi_pool.lower_roi_pool],
    Fourier: [fft.lower_fourier],
    # int8
    IntegerMatMul: [int8.lower_int8_gemm],
    IntegerConv: [int8.lower_int8_gemm],
    Rescaled: [int8.lower_int8_depthwise, int8.lower_int8_gemm],
    Requantised: [winograd_int8.lower_winograd_int8, int8.lower_int8_depthwise, int8.lower_int8_gemm],
    DynamicQuantize: [int8.lower_dynamic_quantize],
    LookUp: [int8.lower_look_up],
    # Attention, norms, RNNs and resampling
    Attention: [attention.lower_attention],
    UpdateCache: [attention.lower_update_cache],
    Rotary: [attention.lower_rotary],
    LinearAttention: [linear_attention.lower_linear_attention],
    Softmax: [row_norms.lower_norm],
    LayerNorm: [row_norms.lower_norm],
    RMSNorm: [row_norms.lower_norm],
    ColumnNorm: [row_norms.lower_column_norm],
    GroupMoments: [channel_stats.lower_group_moments],
    Recurrence: [rnn.lower_recurrence],
    Pick: [resample.lower_enlargement_to_nchw, resample.lower_resample],
    Blend: [resample.lower_enlargement_to_nchw, resample.lower_long_filter, resample.lower_resample],
    # Elementwise maths and movement
    Fused: [movement.lower_elementwise],
    Concat: [movement.lower_join],
    BitCast: [lower_bit_cast],
    Interleave: [lower_interleave],
    Pad: [nchw_adapter.lower_stored_padding, lower_pad],
    Take: [movement.lower_take],
    TakeBlockColumns: [blockwise_gemm.lower_take_block_columns],
    Iota: [movement.lower_iota],
    Triangle: [movement.lower_triangle],
    Sizes: [movement.lower_sizes],
    TakeAlong: [gather_scatter.lower_take_along],
    Scatter: [gather_scatter.lower_scatter],
    SumMessages: [gather_scatter.lower_sum_messages],
    FlatIndex: [gather_scatter.lower_flat_index],
    Draw: [random.lower_draw],
    # Reductions and orderings
    Reduce: [reduce.lower_reduce],
    ReducedChain: [reduce.lower_reduced_chain],
    ArgReduce: [ordering.lower_arg_reduce],
    TopK: [ordering.lower_top_k],
    Sort: [ordering.lower_sort],
    Accumulate: [ordering.lower_accumulate],
    # Classical machine learning
    TreeEnsemble: [ml.lower_tree_ensemble],
    Find: [ml.lower_find],
    PairwiseCoupling: [ml.lower_pairwise_coupling],
    # Gradients
    ConvWeightGradient: [
        conv_weights.lower_nchw_gradient,
        conv_weights.lower_pointwise_gradient,
        conv_weights.lower_swapped_gradient,
        conv_weights.lower_winograd_gradient,
        conv_weights.lower_weight_gradient,
    ],
    conv_weights.SegmentGradients: [conv_weights.lower_segment_gradients],
    conv_weights.TileValues: [conv_weights.lower_tile_values],
    MaxPoolGradient: [depthwise_pool.lower_max_pool_winners],
    MaxPoolIndices: [depthwise_pool.lower_max_pool_winners],
    RowGradient: [row_norms.lower_shared_pass, row_norms.lower_norm_gradient],
    GainGradient: [row_norms.lower_shared_pass, row_norms.lower_gain_gradient],
    row_norms.BothGradients: [row_norms.lower_both_gradients],
    JointMoments: [channel_stats.lower_joint_moments],
    NchwNormGradient: [channel_stats.lower_nchw_norm_gradient],
    NotedRecurrence: [rnn.lower_noted_recurrence],
    RecurrenceGradient: [rnn.lower_recurrence_gradient],
}
