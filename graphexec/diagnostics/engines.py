"""An engine is a runtime with its settings. Each runs in a process of its own, which this module drives."""

import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from graphexec.cpu.threads import thread_count
from graphexec.diagnostics import worker
from graphexec.errors import ArgumentError, Error

SETTINGS = {
    "graphexec": ("device", "precision", "threads", "cache", "isa"),
    "onnxruntime": ("threads",),
    "openvino": ("precision", "threads"),
}


class EngineError(Error, RuntimeError):
    """An engine is not installed, or cannot run the model."""


class Engine(NamedTuple):
    label: str
    runtime: str  # a key of SETTINGS, or the dotted name of a function like the worker's loaders
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: "str | Engine") -> "Engine":
        """A runtime and settings, with commas between: "onnxruntime", "openvino,precision=bf16", "isa=avx2"."""
        if isinstance(text, Engine):
            return text
        parts = [part.strip() for part in text.split(",")]
        runtime = "graphexec" if "=" in parts[0] else parts.pop(0)
        if runtime not in SETTINGS:
            raise ArgumentError(f"expected {', '.join(SETTINGS)} or a setting such as precision=fast, got {text!r}")
        settings = {name: value for name, _, value in (part.partition("=") for part in parts)}
        for name, value in settings.items():
            if name not in SETTINGS[runtime] or not value:
                raise ArgumentError(f"{runtime} takes {'=, '.join(SETTINGS[runtime])}=; got {text!r}")
        return cls(text, runtime, settings)

    def with_defaults(self, **settings: Any) -> "Engine":
        """With those of `settings` that the runtime takes and this engine leaves open."""
        taken = {name: value for name, value in settings.items() if name in SETTINGS.get(self.runtime, ["threads"])}
        return self._replace(settings={**taken, **self.settings})


class Process:
    """An engine that has loaded a model and run it once."""

    outputs: list[Any]
    cold_seconds: float  # to import the runtime, load the model and run it
    peak_bytes: int  # of the whole process, until then

    def __init__(
        self, engine: Engine, model: str | os.PathLike[str], feeds: Mapping[str, Any], outputs: Sequence[str] = ()
    ) -> None:
        if engine.runtime in SETTINGS and not importlib.util.find_spec(engine.runtime):
            raise EngineError(f"{engine.runtime} is not installed")
        options = {**engine.settings, "threads": thread_count(engine.settings.get("threads"))}
        options |= {"outputs": list(outputs)} if outputs else {}
        self._label = engine.label
        command = [sys.executable, "-P", worker.__file__]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._child.stdout and self._child.stdin
        self._connection = worker.Channel(self._child.stdout, self._child.stdin)
        try:
            first = self._ask(sys.path, (engine.runtime, Path(model), options, dict(feeds)))
        except BaseException:
            self.__exit__()
            raise
        self.outputs, self.cold_seconds, self.peak_bytes = first

    def time(self, seconds: float) -> list[float]:
        """The seconds that each run takes, after one to warm up."""
        times: list[float] = self._ask(seconds)
        return times

    def _ask(self, *messages: Any) -> Any:
        try:
            for message in messages:
                self._connection.send(message)
            reply = self._connection.recv()
        except (EOFError, OSError, pickle.UnpicklingError):
            reply = f"its process ended with status {self._child.wait()}"
        if isinstance(reply, str):
            raise EngineError(f"{self._label} failed: {' '.join(reply.split())}")
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.kill()
        self._child.communicate()  # which closes the pipes
