"""A fast neural-network runtime."""

from graphexec.builder.creation import arange, full, ones, zeros
from graphexec.builder.gradient import grad
from graphexec.builder.graph import Graph
from graphexec.errors import Error
from graphexec.ir.value import Value
from graphexec.ops import functions as _functions
from graphexec.ops.functions import *  # noqa: F403

__all__ = ["Error", "Graph", "Value", "arange", "full", "grad", "ones", "zeros"]
__all__ += _functions.__all__
