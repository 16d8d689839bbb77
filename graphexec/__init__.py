"""A fast neural-network runtime."""

from graphexec.builder.compiling import compile
from graphexec.builder.creation import arange, full, ones, zeros
from graphexec.builder.gradient import grad
from graphexec.builder.graph import Graph
from graphexec.builder.jit import jit
from graphexec.errors import Error
from graphexec.ir.value import Value
from graphexec.model import Model
from graphexec.onnx import load
from graphexec.ops import functions as _functions
from graphexec.ops.functions import *  # noqa: F403

__version__ = "0.1.0"
__all__ = ["Error", "Graph", "Model", "Value", "arange", "compile", "full", "grad", "jit", "load", "ones", "zeros"]
__all__ += _functions.__all__
