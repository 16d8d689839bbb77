"""Look into a model: its plan, where its time goes, and how it fares against other runtimes."""

from graphexec.diagnostics.benchmark import Benchmark, bench
from graphexec.diagnostics.comparison import Comparison, compare
from graphexec.diagnostics.engines import Engine
from graphexec.diagnostics.hardware import Machine, machine

__all__ = ["Benchmark", "Comparison", "Engine", "Machine", "bench", "compare", "machine"]
