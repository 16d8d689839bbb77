"""The converters, by family. Importing a family enters it in the registry."""

from graphexec.onnx.operators import (  # noqa: F401
    arithmetic,
    attention,
    casts,
    control,
    expanded,
    indexing,
    linear,
    norms,
    quantised,
    random,
    recurrent,
    reductions,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
    strings,
    windows,
)
