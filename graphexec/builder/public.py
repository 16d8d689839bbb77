"""The graph API, as the top of the package offers it."""

from graphexec.builder.compiling import compile
from graphexec.builder.creation import arange, full, ones, zeros
from graphexec.builder.gradient import grad
from graphexec.builder.graph import Graph
from graphexec.builder.jit import jit
from graphexec.ir.value import Value
from graphexec.ops import functions
from graphexec.ops.functions import *  # noqa: F403

__all__ = ["Graph", "Value", "arange", "compile", "full", "grad", "jit", "ones", "zeros"]
__all__ += functions.__all__
