"""What is known of each family of CPUs. `python -m tools.tune` measures a row; cost_model.py reads it.

A cycle is the time of two multiply-adds of whole vectors in a large GEMM. A figure that a row leaves out was measured
on Zen 5. Cache sizes are not here, since the CPU reports them.
"""

from dataclasses import dataclass

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec._kernels.runtime.cpu_info import FEATURES, IS_AMD


@dataclass(frozen=True)
class Tuning:
    family: str
    # Speeds of a large GEMM, over that of its plain form. One that is no gain is not used.
    float_pairs: float = 1  # the pair trick, which needs adders with pipes of their own
    int16_pairs: float = 1
    bfloat16_words: float = 1  # AVX-512's dot product of bfloat16, over float32
    memory_bytes: float = 9  # that one core reads in a cycle, when a model's weights outgrow the caches
    # Cycles for one vector:
    im2col: float = 2
    tile_transform: float = 5  # of one position of Winograd's input or output
    int8_tile_transform: float = 4
    weight_transform: float = 16  # of one position, with its packing, for weights that arrive at run time
    toom_term: float = 1 / 3  # one term of Toom-Cook's evaluation or interpolation
    gradient_value: float = 12  # making an evaluated tile for a weight gradient, and reading it again
    gradient_sum: float = 24  # storing one of its sums, and interpolating from it
    gradient_check: float = 50  # deciding whether a result is accurate
    regrouping: float = 0.6  # cycles for one element of a dilated convolution, which is copied twice through L3
    shifted_sum: float = 1.5  # cycles for one element that is transposed into a plane and added to another
    int8_winograd_estimate: float = 0.7  # its estimate, over the time that the kernel takes


ZEN_5 = Tuning("zen5", float_pairs=1.25, int16_pairs=1.25, bfloat16_words=2)  # and Zen 4
ZEN_3 = Tuning(  # and earlier
    "zen3",
    float_pairs=0.84,
    int16_pairs=1.09,
    memory_bytes=6.4,
    im2col=1.8,
    tile_transform=9.6,
    weight_transform=22,
    toom_term=0.7,  # 1.2 on one line, and far less on several
)
INTEL = Tuning(  # measured on a Xeon with AMX
    "intel",
    float_pairs=0.92,
    int16_pairs=0.64,
    memory_bytes=7,
    im2col=2.2,
    tile_transform=8.4,
    weight_transform=29,
    toom_term=0.7,  # 1.0 on one line
)
OTHER = Tuning("other")


def _this_cpu() -> Tuning:
    if VECTOR_LANES == 4:  # NEON has not been measured, and the portable tier has no fused multiply-add to relieve
        return OTHER
    if not IS_AMD:
        return INTEL
    return ZEN_5 if "avx512f" in FEATURES else ZEN_3


CPU = _this_cpu()
