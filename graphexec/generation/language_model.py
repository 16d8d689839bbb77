"""From text to text."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from graphexec import onnx
from graphexec.disk_cache.folder import Cache
from graphexec.errors import ArgumentError, ModelError, UnsupportedError
from graphexec.generation.chat import Message, render
from graphexec.generation.decoder import Decoder
from graphexec.generation.folder import Folder, read_folder
from graphexec.generation.sampling import Sampler
from graphexec.model import Model
from graphexec.plan.device import Precision

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def load(
    folder: str | os.PathLike[str],
    device: str = "cpu",
    precision: Precision = "float32",
    threads: int | None = None,
    *,
    file: str | None = None,
    cache: Cache = None,
) -> LanguageModel:
    """`file` names the model within the folder, where there are several."""
    if not (find_spec("tokenizers") and find_spec("jinja2")):
        raise UnsupportedError("generation needs the packages tokenizers and jinja2, which are the extra [generation]")
    contents = read_folder(Path(folder), file)
    return LanguageModel(onnx.load(contents.model, device, precision, threads, cache=cache), contents)


class LanguageModel:
    """Made by `load`. Any number of threads may generate with one at once."""

    def __init__(self, model: Model, folder: Folder) -> None:
        from tokenizers import Tokenizer

        self.model = model
        self.folder = folder
        try:
            self.tokenizer = Tokenizer.from_str(folder.tokenizer)
        except Exception as error:  # which is what the library raises
            raise ModelError(f"tokenizer.json is not valid: {error}") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def encode(self, prompt: str | Sequence[Message], chat: bool = True) -> list[int]:
        """With `chat`, a string is a user's message, if the model has a chat template."""
        template = self.folder.chat_template
        if isinstance(prompt, str) and not (chat and template):
            return self._tokens(prompt, add_special_tokens=True)
        if not template:
            raise ArgumentError("the model has no chat template, so the prompt must be a string")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._tokens(render(template, messages, self.folder.special_tokens), add_special_tokens=False)

    def generate(
        self,
        prompt: str | Sequence[Message],
        *,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        stop: Iterable[str | int] = (),
        chat: bool = True,
        lookup: bool = True,
    ) -> Completion:
        """Nothing runs until the completion is read. `stop` has tokens to end at, besides the model's own."""
        tokens = self.encode(prompt, chat)
        if not tokens:
            raise ArgumentError("the prompt has no tokens")
        if max_tokens < 0:
            raise ArgumentError(f"max_tokens is {max_tokens!r}; expected 0 or more")
        if (context := self.folder.context) is not None:
            if len(tokens) > context:
                raise ArgumentError(f"the prompt has {len(tokens):,} tokens; the model takes {context:,}")
            max_tokens = min(max_tokens, context + 1 - len(tokens))
        ends = {*self.folder.stop_tokens, *map(self._token_id, [stop] if isinstance(stop, str | int) else stop)}
        if (end := self.tokenizer.token_to_id(self.folder.special_tokens.get("eos_token", ""))) is not None:
            ends.add(end)
        following = Decoder(self.model).tokens(tokens, Sampler(temperature, top_k, top_p, seed), max_tokens, lookup)
        return Completion(self.tokenizer, tokens, following, ends)

    def _tokens(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise ArgumentError(f"the prompt is not valid text: {error}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def _token_id(self, token: str | int) -> int:
        if not isinstance(token, str):
            return token
        ids = self._tokens(token, add_special_tokens=False)
        if len(ids) != 1:
            raise ArgumentError(f"the stop token {token!r} is {len(ids)} of the model's tokens, not one")
        return ids[0]


class Completion:
    """An iterator over pieces of text as they are made. Its attributes describe what has been made so far."""

    def __init__(
        self, tokenizer: Tokenizer, prompt: list[int], following: Iterator[int], ends: Collection[int]
    ) -> None:
        self.prompt_tokens = prompt
        self.tokens: list[int] = []  # with the stop token
        self.finish: Literal["stop", "length"] | None = None
        self.prefill_seconds = 0.0  # until the first token, with any compiling
        self.decode_seconds = 0.0
        self._made: list[str] = []
        self._pieces = self._decoded(tokenizer, following, ends)

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        self._made.append(next(self._pieces))
        return self._made[-1]

    def text(self) -> str:
        """All of it, after making the rest."""
        for _ in self:
            pass
        return "".join(self._made)

    @property
    def tokens_per_second(self) -> float:
        """After the first."""
        return (len(self.tokens) - 1) / self.decode_seconds if self.decode_seconds else 0.0

    def _decoded(self, tokenizer: Tokenizer, following: Iterator[int], ends: Collection[int]) -> Iterator[str]:
        from tokenizers.decoders import DecodeStream

        decoding = DecodeStream(self.prompt_tokens, skip_special_tokens=True)  # which tell whether a space comes first
        start = time.perf_counter()
        for token in following:
            if self.tokens:
                self.decode_seconds += time.perf_counter() - start
            else:
                self.prefill_seconds = time.perf_counter() - start
            self.tokens.append(token)
            if token in ends:
                self.finish = "stop"
                return
            if piece := decoding.step(tokenizer, token):
                yield piece
            start = time.perf_counter()
        self.finish = "length"
