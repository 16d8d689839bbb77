"""The converters, by family. Importing a family enters it in the registry."""

from graphexec.onnx.operators import arithmetic, indexing, linear, norms, quantised, reductions, shapes, windows

__all__ = ["arithmetic", "indexing", "linear", "norms", "quantised", "reductions", "shapes", "windows"]
