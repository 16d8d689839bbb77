"""How far apart two results are."""

from typing import Any

import numpy as np


def distance(actual: Any, expected: Any) -> float:
    """The L2 norm of the difference, relative to that of `expected`. NaNs and infinities must match exactly."""
    if isinstance(actual, list) and isinstance(expected, list):
        return max(map(distance, actual, expected), default=0.0) if len(actual) == len(expected) else np.inf
    if isinstance(actual, dict) and isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return np.inf
        actual = [actual[key] for key in expected]
        expected = list(expected.values())
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return np.inf
    if {actual.dtype.kind, expected.dtype.kind} & set("OSU"):
        return 0.0 if np.array_equal(actual, expected) else np.inf
    wide = np.result_type(np.float64, *(x.dtype for x in (actual, expected) if x.dtype.kind == "c"))
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference, size = np.linalg.norm(actual[finite] - expected[finite]), np.linalg.norm(expected[finite])
    return float(difference / (size or 1))
