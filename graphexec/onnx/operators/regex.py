"""ONNX's patterns are those of RE2, which is an optional package."""

import functools
from typing import Any

from graphexec.errors import ArgumentError, UnsupportedError


@functools.lru_cache(64)
def compile_re2(pattern: str, longest_match: bool = False) -> Any:
    try:
        import re2
    except ImportError:
        raise UnsupportedError(f"the pattern {pattern!r} needs the package google-re2") from None
    options = re2.Options()
    options.log_errors = False
    options.longest_match = longest_match
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ArgumentError(f"the pattern {pattern!r} is not valid: {error}") from None
