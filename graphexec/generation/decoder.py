"""From tokens to tokens: the loop over a model's stream."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.generation.lookup import History
from graphexec.ir.dtypes import Array
from graphexec.ir.source import TensorInfo
from graphexec.model import Model

_PREFILL_CHUNK = 256  # tokens; bounds the arena, and still repays the reading of the weights
_LONGEST_DRAFT = 7  # with the token before it, the most that flash decoding takes

# Each input, from a step's tokens and their positions
_INPUTS: dict[str, Callable[[Sequence[int], range], object]] = {
    "input_ids": lambda tokens, positions: [tokens],
    "attention_mask": lambda tokens, positions: np.ones((1, positions.stop), bool),
    "position_ids": lambda tokens, positions: [positions],
    "cache_position": lambda tokens, positions: positions,
    "use_cache_branch": lambda tokens, positions: [positions.start > 0],
}


class Decoder:
    """One sequence's run through a model that has `input_ids`, `logits` and a KV cache."""

    def __init__(self, model: Model) -> None:
        try:
            self.stream = model.stream()
        except ArgumentError:
            raise UnsupportedError("the model has no KV cache; export it for text-generation-with-past") from None
        self.length = 0
        self._cached = 0  # tokens; those beyond `length` are guesses, which go before the next run
        names = [info.name for info in self.stream.inputs]
        if "input_ids" not in names or not _INPUTS.keys() >= set(names):
            raise UnsupportedError(f"the model takes {', '.join(names)}; a decoder takes only {', '.join(_INPUTS)}")
        if "logits" not in [info.name for info in self.stream.outputs]:
            raise UnsupportedError('the model has no output "logits"')

    def prefill(self, tokens: Sequence[int]) -> None:
        """Add tokens to the cache. Nothing is computed that only their logits need."""
        for start in range(0, len(tokens), _PREFILL_CHUNK):
            self._run(tokens[start : start + _PREFILL_CHUNK], ())

    def step(self, tokens: Sequence[int]) -> Array:
        """Add tokens, and give a row of logits for each; or for the last alone, if the model was exported so."""
        logits = self._run(tokens, ("logits",))["logits"]
        return logits.reshape(-1, logits.shape[-1])

    def truncate(self, length: int) -> None:
        self.stream.truncate(length)
        self.length = self._cached = length

    def tokens(
        self, prompt: Sequence[int], choose: Callable[[Array], int], count: int, lookup: bool = True
    ) -> Iterator[int]:
        """`count` tokens after `prompt`. With `lookup`, a step also checks a guess at those that follow."""
        if not len(prompt):
            raise ArgumentError("the prompt has no tokens")
        history = History(map(int, prompt))
        end = len(prompt) + count
        self.prefill(history.tokens[:-1])
        while len(history.tokens) < end:
            guesses = lookup and self.length > 0 and self.stream.can_truncate
            draft = history.draft(min(_LONGEST_DRAFT, end - len(history.tokens) - 1)) if guesses else []
            start = self.length
            rows = self.step([history.tokens[-1], *draft])
            if len(rows) <= len(draft):
                lookup = False
                self.truncate(start)
                continue
            for accepted, row in enumerate(rows):
                self.length = start + accepted + 1
                history.append(token := choose(row))
                yield token
                if accepted < len(draft) and token != draft[accepted]:
                    break

    def _run(self, tokens: Sequence[int], outputs: Sequence[str]) -> dict[str, Array]:
        if self._cached > self.length:
            self.truncate(self.length)
        positions = range(self.length, self.length + len(tokens))
        feeds = {info.name: _as_declared(_INPUTS[info.name](tokens, positions), info) for info in self.stream.inputs}
        results = self.stream.run(feeds, outputs)
        self.length = self._cached = positions.stop
        return results


def _as_declared(value: object, info: TensorInfo) -> Array:
    """Models that also take pictures have a position for each of several axes, and those of text are all alike."""
    array = np.asarray(value, info.dtype)
    if info.shape and len(info.shape) == array.ndim + 1 and isinstance(info.shape[0], int):
        return np.stack([array] * info.shape[0])
    return array
