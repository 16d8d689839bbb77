#!/bin/sh
# Set everything up in .venv, and run a small example model.
set -eu
cd "$(dirname "$0")/.."

tools/install.sh
.venv/bin/python examples/stripes.py stripes.onnx
