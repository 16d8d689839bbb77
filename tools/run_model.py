"""`graphexec run`, from a checkout whose kernels are built: python tools/run_model.py MODEL --input in.npz ..."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    sys.argv.insert(1, "run")
    runpy.run_module("graphexec", run_name="__main__")
