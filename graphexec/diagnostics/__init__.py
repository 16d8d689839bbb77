"""Look into a model: its plan, where its time goes, and how it fares against other runtimes."""

from graphexec.diagnostics.benchmark import Benchmark, bench
from graphexec.diagnostics.comparison import Comparison, compare
from graphexec.diagnostics.engines import Engine
from graphexec.diagnostics.hardware import Machine, machine
from graphexec.diagnostics.inspection import Inspection, inspect
from graphexec.diagnostics.page import page
from graphexec.diagnostics.profiling import Peak, Profile, measure_peak, profile

__all__ = ["bench", "compare", "inspect", "machine", "measure_peak", "page", "profile"]
__all__ += ["Benchmark", "Comparison", "Engine", "Inspection", "Machine", "Peak", "Profile"]
