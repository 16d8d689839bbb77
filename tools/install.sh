#!/bin/sh
# Make .venv with graphexec installed in place, and the named dependency groups: tools/install.sh [GROUP...]
# The kernels are compiled again only when their sources have changed. PYTHON chooses the interpreter.
set -eu
cd "$(dirname "$0")/.."

install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
install "pip>=25.1"  # for --group
for group; do install --group "$group"; done

sources=$(cat setup.py pyproject.toml tools/codegen/*.py graphexec/ops/*.py graphexec/_kernels/tiers.py \
    graphexec/_kernels/*/*.pyx graphexec/_kernels/*/*.pxd graphexec/_kernels/simd/include/* | cksum)
if [ ! -f graphexec/_kernels/layouts.py ] || ! grep -qsxF "$sources" .venv/built-from; then
    echo "Compiling the kernels, which takes a few minutes"
    # Building inside .venv keeps the compiler's command lines the same from build to build, as ccache needs.
    .venv/bin/python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > .venv/build-requires
    install --requirement .venv/build-requires
    export PYTHONWARNINGS="ignore:Editable installation"  # a general caution from setuptools
    install --no-build-isolation --editable .
    echo "$sources" > .venv/built-from
fi
# pip does this for a wheel but not in place, and where Python may not write bytecode it would double the import's time.
.venv/bin/python -m compileall -q graphexec
