"""The instruction sets that the kernels are built for. The build and the import both read this table."""

from typing import NamedTuple


class Tier(NamedTuple):
    name: str
    machine: str | None  # None for any
    header: str
    features: tuple[str, ...] = ()  # as the compiler's -m flags and machine.pyx spell them
    extends: str | None = None  # a tier whose modules this one shares, except for `modules`
    modules: tuple[str, ...] = ()


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512dq", "avx512bw", "avx512vl")
_INTEGER_DOTS = ("tile", "byte_tile", "block_gemm")

# Slowest first.
TIERS = (
    Tier("portable", None, "portable"),
    Tier("avx2", "x86_64", "avx2", _AVX2),
    Tier("avx2_vnni", "x86_64", "avx2", (*_AVX2, "avxvnni"), "avx2", _INTEGER_DOTS),
    Tier("avx512", "x86_64", "avx512", _AVX512),
    Tier("avx512_vnni", "x86_64", "avx512", (*_AVX512, "avx512vnni"), "avx512", _INTEGER_DOTS),
)

# These hold no vector code, and are built once.
BASELINE_MODULES = ("boxes", "machine", "memory", "pool", "tape", "frame", "runner", "call", "launches")
