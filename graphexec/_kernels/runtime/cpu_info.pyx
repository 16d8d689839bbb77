"""What this CPU can run, and the properties that kernels tune themselves to."""
from .processor cimport cpuid, saved_registers
from .system cimport has_arm_feature, request_amx

# name: (leaf, subleaf, register, bit, the XCR0 bits that the OS must have set)
_X86_FEATURES = {
    "fma": (1, 0, 2, 12, 0x6),
    "f16c": (1, 0, 2, 29, 0x6),
    "avx2": (7, 0, 1, 5, 0x6),
    "bmi2": (7, 0, 1, 8, 0),
    "avxvnni": (7, 1, 0, 4, 0x6),
    "avx512f": (7, 0, 1, 16, 0xe6),
    "avx512dq": (7, 0, 1, 17, 0xe6),
    "avx512bw": (7, 0, 1, 30, 0xe6),
    "avx512vl": (7, 0, 1, 31, 0xe6),
    "avx512bf16": (7, 1, 0, 5, 0xe6),
    "avx512vnni": (7, 0, 2, 11, 0xe6),
    "amx-bf16": (7, 0, 3, 22, 0x60000),
    "amx-tile": (7, 0, 3, 24, 0x60000),
    "amx-int8": (7, 0, 3, 25, 0x60000),
}
# name: (AT_HWCAP or AT_HWCAP2, bit, macOS's name)
_ARM_FEATURES = {
    "dotprod": (16, 20, b"hw.optional.arm.FEAT_DotProd"),
    "i8mm": (26, 13, b"hw.optional.arm.FEAT_I8MM"),
}


def _query(unsigned leaf, unsigned subleaf=0):
    cdef unsigned registers[4]
    return list(registers) if cpuid(leaf, subleaf, registers) else [0, 0, 0, 0]


def _x86_features():
    has_xgetbv = _query(1)[2] >> 27 & 1
    saved = saved_registers() if has_xgetbv else 0
    if saved & 0x60000 and not request_amx():
        saved &= ~0x60000
    leaves = {key: _query(*key) for key in {feature[:2] for feature in _X86_FEATURES.values()}}  # slow in a VM
    return frozenset(
        name for name, (leaf, subleaf, register, bit, state) in _X86_FEATURES.items()
        if leaves[leaf, subleaf][register] >> bit & 1 and saved & state == state
    )


def _data_caches(leaf):
    sizes = {}
    for subleaf in range(4):
        kind, geometry, sets, _ = _query(leaf, subleaf)
        if kind & 31 in (1, 3):
            ways, line = (geometry >> 22) + 1, (geometry & 0xfff) + 1
            sizes[kind >> 5 & 7] = ways * line * (sets + 1)
    return sizes


FEATURES = _x86_features() | {
    name for name, (word, bit, key) in _ARM_FEATURES.items() if has_arm_feature(word, bit, key)
}
IS_AMD = _query(0)[1].to_bytes(4, "little") == b"Auth"
_caches = _data_caches(0x8000001d if IS_AMD else 4)

L1_BYTES = l1_bytes = _caches.get(1, 32 << 10)
L2_BYTES = l2_bytes = _caches.get(2, 1 << 20)
