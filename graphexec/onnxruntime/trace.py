"""The profile of a session, in Chrome's trace format as ONNX Runtime writes it."""

import copy
import json
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphexec.model import Model


class Trace:
    def __init__(self, prefix: str) -> None:
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        self._start = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []
        self._last: tuple[Model, dict[str, Any]] | None = None

    def run(self, model: Model, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        start = time.perf_counter_ns()
        results = model.run(feeds, outputs)
        self._add("Session", "model_run", start, time.perf_counter_ns() - start, {})
        self._last = model, copy.deepcopy(dict(feeds))
        return results

    def _add(self, category: str, name: str, start: int, nanoseconds: int, details: dict[str, str]) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ts": (start - self._start) // 1000}
        self._events.append(
            {"cat": category, "name": name, "ph": "X", "dur": nanoseconds // 1000, "args": details, **place}
        )

    def save(self) -> str:
        """The last run is repeated, to time each of its kernels."""
        if self._last:
            from graphexec.diagnostics import profile  # only profiling needs it

            start = time.perf_counter_ns()
            timings = profile(*self._last, seconds=0)
            for step, cost in zip(timings.steps, timings.by_step, strict=True):
                name = "+".join(node.name for node in step.nodes) or step.ops
                details = {"op_name": "+".join(node.op for node in step.nodes) or step.ops, "kernel": step.kernel}
                self._add("Node", f"{name}_kernel_time", start, round(cost.seconds * 1e9), details)
                start += round(cost.seconds * 1e9)
        self._path.write_text(json.dumps(self._events))
        return str(self._path)
