"""Each engine, as its users drive it. It imports its own library, since it has a process to itself."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tools.decoders.files import HEAD, VOCABULARY


class Engine(Protocol):
    def extend(self, tokens: list[int]) -> int:
        """Add tokens, and give the likeliest next one."""

    def truncate(self, length: int) -> None: ...


class Stream:
    def __init__(self, folder: Path, threads: int, context: int) -> None:
        import graphexec as gx
        from graphexec.generation import Decoder

        self._decoder = Decoder(gx.load(folder / "model.onnx", precision="fast", threads=threads))
        self.truncate = self._decoder.truncate

    def extend(self, tokens: list[int]) -> int:
        self._decoder.prefill(tokens[:-1])
        return int(self._decoder.step(tokens[-1:]).argmax())


class LlamaCpp:
    def __init__(self, folder: Path, threads: int, context: int, flash: bool) -> None:
        from llama_cpp import Llama

        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash, "verbose": False}
        self._llama = Llama(str(folder / "model.gguf"), n_ctx=context, use_mmap=False, **options)

    def extend(self, tokens: list[int]) -> int:
        from llama_cpp import llama_get_logits_ith

        self._llama.eval(tokens)
        return int(np.ctypeslib.as_array(llama_get_logits_ith(self._llama.ctx, -1), (VOCABULARY,)).argmax())

    def truncate(self, length: int) -> None:
        self._llama.n_tokens = length


class GenAi:
    def __init__(self, folder: Path, threads: int, context: int) -> None:
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=context)
        self._generator = genai.Generator(self._model, parameters)
        self.truncate = self._generator.rewind_to

    def extend(self, tokens: list[int]) -> int:
        self._generator.append_tokens(np.int32(tokens))
        return int(self._generator.get_logits().argmax())


class SessionLoop:
    """A loop that passes each run's caches to the next. It only decodes, so a prompt's caches are made up."""

    def __init__(self, folder: Path, threads: int, context: int, module: str) -> None:
        runtime = __import__(module, fromlist=["InferenceSession"])
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = runtime.InferenceSession(folder / "model.onnx", options)
        self._names = [argument.name for argument in self._session.get_inputs()[2:]]
        self._heads = self._session.get_inputs()[2].shape[1]
        self.truncate(0)

    def extend(self, tokens: list[int]) -> int:
        length = self._caches[0].shape[2] + len(tokens)
        if len(tokens) > 1:
            self.truncate(length)
            return 1
        feeds = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, length), np.int64)}
        logits, *self._caches = self._session.run(None, feeds | dict(zip(self._names, self._caches, strict=True)))
        return int(logits.argmax())

    def truncate(self, length: int) -> None:
        self._caches: list[Any] = [np.full((1, self._heads, length, HEAD), 0.1, np.float32) for _ in self._names]


ENGINES: dict[str, Callable[[Path, int, int], Engine]] = {
    "stream": Stream,
    "llama.cpp": partial(LlamaCpp, flash=False),
    "llama.cpp-flash": partial(LlamaCpp, flash=True),
    "genai": GenAi,
    "loop": partial(SessionLoop, module="graphexec.onnxruntime"),
    "onnxruntime-loop": partial(SessionLoop, module="onnxruntime"),
}
