"""The backend of `torch.compile`, which finds it through the package's entry point."""

from graphexec.pytorch.backend import FallbackWarning, compile_graph

__all__ = ["FallbackWarning", "compile_graph"]
