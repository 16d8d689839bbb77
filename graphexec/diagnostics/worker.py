"""One runtime with one model, in a process of its own, answering a parent's requests.

This file runs as a script and imports no runtime until asked, so each pays for its own imports and no other's.
"""

import os
import pickle
import pkgutil
import runpy
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

Run = Callable[[dict[str, Any]], Any]  # gives the outputs in order, as a sequence or a mapping


def load_graphexec(model: Path, threads: int, outputs: list[str] | None = None, isa: str = "", **options: Any) -> Run:
    if isa:
        os.environ["GRAPHEXEC_ISA"] = isa
    import graphexec

    loaded = graphexec.load(model, threads=threads, **options)
    return lambda feeds: loaded.run(feeds, outputs)


def load_onnxruntime(model: Path, threads: int, outputs: list[str] | None = None) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.pop("GRAPHEXEC_ONNXRUNTIME", None)  # or, under `launch`, the peer would be graphexec itself
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    content = _with_outputs(model, outputs) if outputs else model
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def load_openvino(model: Path, threads: int, outputs: list[str] | None = None, precision: str = "f32") -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its own silent stub
    import openvino

    core = openvino.Core()
    content = core.read_model(_with_outputs(model, outputs)) if outputs else model
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(content, "CPU", config).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)


LOADERS: dict[str, Callable[..., Run]] = {
    "graphexec": load_graphexec,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}


def _with_outputs(path: Path, names: list[str]) -> bytes:
    import onnx

    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    content: bytes = model.SerializeToString()
    return content


class Channel:
    """Carries pickled messages over a pair of pipes."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, message: Any) -> None:
        self._outgoing.write(pickle.dumps(message))
        self._outgoing.flush()

    def recv(self) -> Any:
        return pickle.load(self._incoming)


def serve(parent: Channel) -> None:
    """Report the first run, then time runs for as many seconds as each message asks."""
    sys.path[:] = parent.recv()
    runtime, model, options, feeds = parent.recv()
    start = time.perf_counter()
    run = (LOADERS.get(runtime) or pkgutil.resolve_name(runtime))(model, **options)
    results = run(feeds)
    cold_seconds = time.perf_counter() - start
    peak_bytes = runpy.run_path(str(Path(__file__).parents[1] / "system.py"))["peak_memory"]()
    outputs = results.values() if isinstance(results, Mapping) else results
    parent.send(([np.array(x) if isinstance(x, np.ndarray) else x for x in outputs], cold_seconds, peak_bytes))
    del results, outputs
    while True:
        seconds = parent.recv()
        run(feeds)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            run(feeds)
            times.append(time.perf_counter() - start)
        parent.send(times)


if __name__ == "__main__":
    connection = Channel(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # for whatever the runtime prints
    try:
        serve(connection)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass  # the parent has gone, or is about to
    except Exception as error:
        connection.send(str(error) or type(error).__name__)
