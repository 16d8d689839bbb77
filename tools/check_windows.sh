#!/usr/bin/env bash
# Cross-builds the Windows wheel into dist/, installs it under Wine, and runs the command and the tests there:
#   tools/check_windows.sh [PYTEST...]
# It needs an x86-64 machine, micromamba, and Debian's gcc-mingw-w64-x86-64-win32, wine and wine64.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/windows
site=$work/python/Lib/site-packages

install() {
    python -m pip install -q --no-compile --upgrade --target "$site" --only-binary :all: \
        --platform win_amd64 --python-version 3.12 "$@"
}

# Wine 8's own libraries fail NumPy, ONNX Runtime and Python's WMI queries. Python can use only pipes for its streams.
export WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;wbemprox=d"
# A prefix links to the whole file system, which setuptools would search for packages if it lay in the checkout.
WINEPREFIX=$(mktemp --directory)
trap 'wineserver --kill || true; rm -rf "$WINEPREFIX"' EXIT
export WINEPREFIX WINEDEBUG=-all ORT_DISABLE_TELEMETRY=1
windows_python() { true | env -u PYTHONPATH -u PYTHONDONTWRITEBYTECODE wine "$work/python/python.exe" "$@" 2>&1 | cat; }

if [ ! -d "$site/pytest" ]; then
    CONDA_OVERRIDE_WIN=10 micromamba create -qy -p "$work/python" --platform win-64 -c conda-forge python=3.12
    install numpy networkx onnx ml_dtypes rich colorama onnxruntime pytest wheel
fi

cat > "$work/setup.cfg" <<END
[build]
build_base = $work/build
[bdist_wheel]
dist_dir = $work
END
# Extensions link to the DLL itself. NumPy's headers record the size of a long, so they too must be the target's.
CC=x86_64-w64-mingw32-gcc CPPFLAGS="-I$work/python/include -I$site/numpy/_core/include" \
    LDSHARED="x86_64-w64-mingw32-gcc -shared $work/python/python312.dll" DIST_EXTRA_CONFIG=$work/setup.cfg \
    _PYTHON_HOST_PLATFORM=win-amd64 SETUPTOOLS_EXT_SUFFIX=.cp312-win_amd64.pyd python setup.py -q bdist_wheel
# setuptools names the wheel for the Python that built it.
wheel=$work/$(PYTHONPATH=$site python -m wheel tags --remove --python-tag cp312 --abi-tag cp312 "$work"/*.whl)
install --no-deps "$wheel"
mkdir -p dist "$work/checks"
mv "$wheel" dist

tar --create --exclude __pycache__ tests tools docs examples ./*.md pyproject.toml | tar --extract --directory "$work/checks"
cd "$work/checks"
windows_python examples/stripes.py stripes.onnx
windows_python -m graphexec run stripes.onnx --shape batch=3
windows_python -m pytest -q "$@"
