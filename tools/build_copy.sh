#!/bin/sh
# Copy the tree to build/NAME, with kernels built as the environment says: tools/build_copy.sh NAME
# Every copy compiles the checkout's own C files, so Cython runs only once.
set -eu
cd "$(dirname "$0")/.."

python setup.py -q build_ext --build-lib "build/$1" --build-temp "build/$1/objects"
tar --create --exclude '*.so' --exclude __pycache__ graphexec tests tools docs examples ./*.md pyproject.toml |
    tar --extract --directory "build/$1"
find "build/$1/graphexec" -type d -empty -delete  # the folders of tiers that only the checkout has
