"""`skip_padding`: the host lists an encoder's real tokens, so that their count is a size like any other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.ir.dtypes import INT64
from graphexec.ir.source import Source, TensorInfo
from graphexec.plan import feeds as feeding
from graphexec.plan.resident import Resident
from graphexec.support.record import Record

if TYPE_CHECKING:
    from graphexec.ir.graph import Graph, Value

MASK = "attention_mask"
IDS = "input_ids"
# As the fields of `Packing`
_PACKING = [
    TensorInfo("the real tokens", INT64, (None,)),
    TensorInfo("the tokens' places", INT64, (None, None)),
    TensorInfo("the sentences' starts", INT64, (None,)),
    TensorInfo("the sentences' ends", INT64, (None,)),
]


def has_padding_mask(source: Source) -> bool:
    """A mask of floats may be one that is added, in which 0 is a real token."""
    matrices = {info.name for info in source.inputs if info.dtype.kind in "biu" and len(info.shape or ()) == 2}
    return {MASK, IDS} <= matrices


class PackedSource(Record):
    """`source` with further inputs, which say where the real tokens are."""

    source: Source
    variant = "packed"

    @property
    def inputs(self) -> list[TensorInfo]:
        return [*self.source.inputs, *_PACKING]

    @property
    def outputs(self) -> Sequence[TensorInfo]:
        return self.source.outputs

    def trace(self, graph: Graph, outputs: Sequence[str]) -> Mapping[str, Value]:
        from graphexec.rewrite.packing import Packing, pack_tokens  # a plan from the disk needs no rewrites

        packing = Packing(*(graph.inputs[info.name] for info in _PACKING))
        padded = type(graph)(graph.scope)
        for info in self.source.inputs:
            padded.add_input(info.name, graph.inputs[info.name].type)
        padded.outputs = dict(self.source.trace(padded, outputs))
        return pack_tokens(padded, graph, packing, IDS, MASK)


class PackingRunner:
    """Stands in for the runner of a `PackedSource`, and takes the inputs of the source beneath."""

    def __init__(self, runner: Any, source: Source, outputs: tuple[str, ...]) -> None:
        self._runner = runner
        self._inputs = source.inputs
        self._outputs = outputs
        self._mask = [info.name for info in source.inputs].index(MASK)

    @property
    def programs(self) -> Any:
        return self._runner.programs

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._outputs, self.execute(feeding.ordered(self._inputs, feeds)), strict=True))

    def execute(self, inputs: Iterable[Any], *options: Any, **named: Any) -> Any:
        arrays = list(inputs)
        return self._runner.execute([*arrays, *_packing(self._is_real(arrays))], *options, **named)

    def prepare(self, inputs: Iterable[Any]) -> Any:
        arrays = list(inputs)
        return self._runner.prepare([*arrays, *_packing(self._is_real(arrays))])

    def _is_real(self, arrays: list[Any]) -> Any:
        info, given = self._inputs[self._mask], arrays[self._mask]
        mask = feeding.converted(info, np.asarray(given) if isinstance(given, Resident) else given)
        feeding.check_shapes([info], [mask.shape])
        return mask != 0


def _packing(is_real: Any) -> list[Any]:
    indices = np.flatnonzero(is_real)
    places = np.full(is_real.shape, len(indices), INT64)
    places.flat[indices] = np.arange(len(indices))
    lengths = is_real.sum(1)
    ends = lengths.cumsum()
    return [indices, places, (ends - lengths).repeat(lengths), ends.repeat(lengths)]
