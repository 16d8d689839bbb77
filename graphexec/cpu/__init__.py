"""The CPU, and its lowerings by family. Importing a family registers it."""

from graphexec.cpu import (  # noqa: F401
    attention,
    bfloat16_matmul,
    block_matmul,
    byte_winograd,
    channel_norms,
    convolution,
    draws,
    matmul,
    movement,
    norms,
    ordering,
    quantised,
    recurrent,
    reductions,
    resample,
    scatter,
    toom,
    weight_gradient,
    windows,
    winograd,
)
from graphexec.cpu.device import Cpu

__all__ = ["Cpu"]
