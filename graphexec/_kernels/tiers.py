"""The instruction sets that the kernels are built for. The build and the import both read this table."""

from typing import NamedTuple


class Tier(NamedTuple):
    name: str
    machine: str | None  # None for any
    header: str
    features: tuple[str, ...] = ()  # as the compiler and cpu_info.pyx spell them
    modules: tuple[str, ...] = ()  # if any, only these are built, and the rest come from the tiers in `extends`
    extends: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        """For GCC and Clang."""
        header = f"-DTIER_{self.header.upper()}"
        if self.machine is None:
            return [header, "-ffp-contract=off"]  # on Arm, GCC would fuse operations that must round apart
        if self.machine != "aarch64":
            return [header, *(f"-m{feature}" for feature in self.features)]
        architecture = "+".join(("-march=armv8.2-a", *self.features)) if self.features else "-march=armv8-a"
        return [header, architecture, "-fno-schedule-insns"]  # GCC would hoist a tile's loads, and spill its sums


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512dq", "avx512bw", "avx512vl")
_AMX = (*_AVX512, "avx512vnni", "amx-tile", "amx-int8", "amx-bf16")
_INT8_DOTS = ("quantised.int8_pack", "quantised.int8_microkernel", "quantised.blockwise_gemm")
_INTEGER_DOTS = ("gemm.microkernel", *_INT8_DOTS)
_AMX_PRODUCTS = ("gemm.amx_split", "quantised.int8_microkernel")

# Slowest first.
TIERS = (
    Tier("portable", None, "portable"),
    Tier("neon", "aarch64", "neon"),
    Tier("neon_dotprod", "aarch64", "neon", ("dotprod",), _INT8_DOTS, ("neon",)),
    Tier("neon_i8mm", "aarch64", "neon", ("dotprod", "i8mm"), _INT8_DOTS, ("neon",)),
    Tier("avx2", "x86_64", "avx2", _AVX2),
    Tier("avx2_vnni", "x86_64", "avx2", (*_AVX2, "avxvnni"), _INTEGER_DOTS, ("avx2",)),
    Tier("avx512", "x86_64", "avx512", _AVX512),
    Tier("avx512_vnni", "x86_64", "avx512", (*_AVX512, "avx512vnni"), _INTEGER_DOTS, ("avx512",)),
    Tier("avx512_amx", "x86_64", "avx512", _AMX, _AMX_PRODUCTS, ("avx512_vnni", "avx512")),
)

# Modules whose names begin so hold no vector code, and are built once.
BASELINE_MODULES = ("runtime.", "tensor.nms", "tensor.nonzero", "ml.objects")
