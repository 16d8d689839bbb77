#!/usr/bin/env bash
# Runs the kernel tests on CPUs and with compilers that this machine does not use: tools/check_cpus.sh CHECK [PYTEST...]
#   old-x86  the build in this checkout, under qemu-user, on CPUs without AVX-512 and without AVX
#   clang    a build by Clang
#   arm      a cross build, under qemu-user. It needs gcc-aarch64-linux-gnu and micromamba. ARM_TIERS chooses some tiers.
set -euo pipefail
cd "$(dirname "$0")/.."
check=${1:?expected old-x86, clang or arm}
shift
work=$PWD/build/$check
tests=("${@:-tests/kernels}")
unset OPENBLAS_CORETYPE  # NumPy must choose by the emulated CPU

# emulate QEMU PYTHON CPU TIER: the CPU must choose that tier, and pass.
emulate() {
    "$1" -cpu "$3" "$2" -c "from graphexec._kernels import TIER; assert TIER.name == '$4', TIER.name"
    "$1" -cpu "$3" "$2" -m pytest -q --ignore tests/kernels/test_tiers.py "${tests[@]}"
}

case $check in
old-x86)
    emulate qemu-x86_64 "$(command -v python)" Nehalem portable
    # QEMU 7.2 gets some of NumPy's own AVX2 loops wrong.
    NPY_DISABLE_CPU_FEATURES=X86_V3 READABLE_GUARDS=1 emulate qemu-x86_64 "$(command -v python)" Haswell avx2
    ;;
clang)
    CC=clang tools/build_copy.sh clang
    cd "$work"
    python -m pytest -q "${tests[@]}"
    ;;
arm)
    version=$(python -c "import sysconfig; print(sysconfig.get_python_version())")
    if [ ! -d "$work/site" ]; then
        CONDA_OVERRIDE_GLIBC=2.28 micromamba create -qy -p "$work/python" --platform linux-aarch64 -c conda-forge "python=$version"
        python -m pip install -q --target "$work/site" --only-binary :all: --platform manylinux_2_28_aarch64 \
            --platform manylinux2014_aarch64 numpy networkx onnx ml_dtypes pytest
    fi
    CC=aarch64-linux-gnu-gcc CPPFLAGS="-I$work/python/include/python$version" _PYTHON_HOST_PLATFORM=linux-aarch64 \
        SETUPTOOLS_EXT_SUFFIX=.so tools/build_copy.sh arm
    cd "$work"
    python -m compileall -q graphexec  # which is ten times as slow under emulation
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu PYTHONPATH=$work/site
    for tier in ${ARM_TIERS:-neon neon_dotprod neon_i8mm portable}; do
        case $tier in
        neon) emulate qemu-aarch64 python/bin/python cortex-a72 neon ;;
        neon_dotprod) emulate qemu-aarch64 python/bin/python neoverse-n1 neon_dotprod ;;
        neon_i8mm) emulate qemu-aarch64 python/bin/python max,sve=off,pauth=off neon_i8mm ;;
        *) GRAPHEXEC_ISA=$tier emulate qemu-aarch64 python/bin/python cortex-a72 "$tier" ;;
        esac
    done
    ;;
*)
    echo "expected old-x86, clang or arm, got $check" >&2
    exit 2
    ;;
esac
