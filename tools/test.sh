#!/bin/sh
# Set everything up in .venv, and run the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

tools/install.sh test
ORT_DISABLE_TELEMETRY=1 exec .venv/bin/python -m pytest -q "$@"
