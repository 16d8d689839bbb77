"""Who is comparing a size: the user, who means its value, or graphexec, which means its spelling.

Users and graphexec hold the same values and sizes. So each way in from a user's code is marked with `by_spelling`.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

in_graphexec = ContextVar("in_graphexec", default=False)


def by_spelling(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """While `function` runs, comparing or hashing a size assumes nothing about its value."""

    @functools.wraps(function, updated=())
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        token = in_graphexec.set(True)
        try:
            return function(*arguments, **options)
        finally:
            in_graphexec.reset(token)

    return call
