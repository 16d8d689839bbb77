"""What each op means, and the functions that build it, by family."""

from graphexec.ir.value import METHODS
from graphexec.ops.elementwise import FORMULAS, astype
from graphexec.ops.indexing import index
from graphexec.ops.matmul import matmul as _matmul
from graphexec.ops.views import transpose

from graphexec.ops import formulas  # isort: skip  # fills FORMULAS

__all__ = ["formulas"]

METHODS.update(FORMULAS, astype=astype, index=index, matmul=_matmul, transpose=transpose)
