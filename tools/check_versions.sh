#!/usr/bin/env bash
# Runs the tests on other versions of the dependencies, or of Python: tools/check_versions.sh CHECK [PYTEST...]
#   floors            the build in this checkout, with the oldest versions that pyproject.toml admits
#   3.15, 3.14t, ...  a build for that Python, where t means free-threaded. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
check=${1:?expected floors, or a version of Python}
shift
environment=$PWD/build/$check/.environment

# listed EXPRESSION: the requirements that it takes from pyproject.toml
listed() { python -c "import tomllib; toml = tomllib.load(open('pyproject.toml', 'rb')); print(*$1)"; }
install() { python -m pip --python "$environment/bin/python" install -q --only-binary :all: pytest "$@"; }

if [ "$check" = floors ]; then
    python -m venv --without-pip "$environment"
    extras="[line for name, lines in toml['project']['optional-dependencies'].items() if name != 'torch' for line in lines]"
    install $(listed "toml['project']['dependencies'] + $extras" | sed 's/>=/==/g')
else
    [[ $check = *t ]] && package=python-freethreading || package=python
    [ -d "$environment" ] || micromamba create -qy -p "$environment" -c conda-forge "$package=${check%t}"
    install $(listed "toml['project']['dependencies']")
    headers=$("$environment/bin/python" -c "import numpy, sysconfig as s; print(f'-I{s.get_path(\"include\")} -I{numpy.get_include()}')")
    CPPFLAGS=$headers SETUPTOOLS_EXT_SUFFIX=.so tools/build_copy.sh "$check"
    cd "build/$check"
fi
install onnxruntime || echo "The tests that need ONNX Runtime will skip"
PYTHONPATH=$PWD exec "$environment/bin/python" -m pytest -q "$@"
