"""The CPU, and its lowerings by family. Importing a family registers it."""

from graphexec.cpu.device import Cpu
from graphexec.cpu.lower import (  # noqa: F401
    attention,
    bfloat16_gemm,
    blockwise_gemm,
    channel_stats,
    conv,
    conv_weights,
    depthwise_pool,
    gather_scatter,
    gemm,
    int8,
    movement,
    ordering,
    random,
    reduce,
    resample,
    rnn,
    row_norms,
    winograd_1d,
    winograd_2d,
    winograd_int8,
)

__all__ = ["Cpu"]
