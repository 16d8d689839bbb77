"""What each op means, and the functions that build it, by family."""

from collections.abc import Callable
from typing import Any

from graphexec.ir.callers import by_spelling
from graphexec.ir.value import METHODS, Value
from graphexec.ops import functions
from graphexec.ops.functional.indexing import index


def _gathering(function: Callable[..., Value]) -> Callable[..., Value]:
    """As a method of NumPy's, `function` takes its sequence either whole or spread over the arguments."""

    def method(x: Value, *items: Any) -> Value:
        return function(x, items) if len(items) > 1 else function(x, *items)

    return method


METHODS.update({name: getattr(functions, name) for name in functions.__all__})
METHODS.update(index=by_spelling(index))
METHODS.update(reshape=_gathering(functions.reshape), transpose=_gathering(functions.transpose))
