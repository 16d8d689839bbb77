"""The CPU, and its lowerings by family. Importing a family registers it."""

from graphexec.cpu import (  # noqa: F401
    adjoints,
    attention,
    bfloat16_matmul,
    block_matmul,
    byte_winograd,
    channel_norms,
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
    windows,
    winograd,
)
from graphexec.cpu.device import Cpu

__all__ = ["Cpu"]
