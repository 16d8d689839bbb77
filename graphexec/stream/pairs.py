"""Which outputs are fed back to which inputs, and what those inputs hold at first."""

import re
from collections.abc import Mapping, Sequence

from graphexec.errors import ArgumentError
from graphexec.ir.source import Source, TensorInfo

# From an output's name to that of its input, as exporters spell them
_USUAL_NAMES = [
    (r"present(?:_key_values)?(.*)", r"past_key_values\1"),
    (r"present(.*)", r"past\1"),
    (r"new_(.+)", r"\1"),
    (r"(state)N|([hc])n", r"\1\2"),
]
_COUNTS_TIME = re.compile("past|seq|len")


def carried_pairs(source: Source, carry: Mapping[str, str] | None) -> dict[str, str]:
    """For each output that is fed back, its input."""
    inputs = {info.name: info for info in source.inputs}
    outputs = {info.name: info for info in source.outputs}
    if carry is None:
        carry = {output: name for output in outputs for name in _usual_inputs(output) if name in inputs}
        if not carry:
            raise ArgumentError("no output has the usual name of a cache or a state; pass carry={output: input}")
    if not isinstance(carry, Mapping):
        raise ArgumentError(f"carry is {carry!r}; expected a dict of input names by output name")
    for output, name in carry.items():
        if output not in outputs:
            raise ArgumentError(f'carry: the model has no output "{output}"')
        if name not in inputs:
            raise ArgumentError(f'carry: the model has no input "{name}"')
    if len(set(carry.values())) < len(carry):
        raise ArgumentError("carry: two outputs go to one input")
    return dict(carry)


def _usual_inputs(output: str) -> list[str]:
    return [match.expand(name) for pattern, name in _USUAL_NAMES if (match := re.fullmatch(pattern, output))]


def first_shape(state: TensorInfo, feeds: Sequence[TensorInfo], shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of a state that was not given. Its first axis that varies is the batch, and any other is empty."""
    if state.shape is None:
        raise ArgumentError(f'the model declares no shape for "{state.name}", so the first run must feed it')
    shape = [size if isinstance(size, int) else 0 for size in state.shape]
    varying = [axis for axis, size in enumerate(state.shape) if not isinstance(size, int)]
    if varying and not _COUNTS_TIME.search(name := str(state.shape[varying[0]] or "")):
        fed = [
            pair
            for info, sizes in zip(feeds, shapes, strict=True)
            for pair in zip(info.shape or (), sizes, strict=False)
        ]
        namesakes = [size for declared, size in fed if declared == name]
        leading = [size for declared, size in fed[:1] if not isinstance(declared, int)]
        shape[varying[0]] = [*namesakes, *leading, 0][0]
    return tuple(shape)
