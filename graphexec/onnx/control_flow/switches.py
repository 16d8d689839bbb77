"""Ifs that the caller decides, by inputs that hold one flag or integer: a sample rate, or whether there is a cache.

Once they are decided, a model with no other cut is traced whole, and a call is one native run.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from graphexec._kernels.runtime.runner import Runner
from graphexec.errors import ShapeError
from graphexec.ir.source import TensorInfo
from graphexec.model import native_runner
from graphexec.onnx.file.document import Body, needed_nodes
from graphexec.onnx.operators import OPERATORS
from graphexec.onnx.source import OnnxSource
from graphexec.plan import feeds as feeding
from graphexec.plan.device import Device

_MOST_CONDITIONS = 4  # each combination of them has plans of its own
_MOST_SETTINGS = 256


def _is_switch(info: TensorInfo) -> bool:
    return info.dtype.kind in "biu" and info.shape in ((), (1,))


class Switches:
    """The Ifs of a model's main graph whose conditions follow from switches alone."""

    def __init__(self, source: OnnxSource) -> None:
        body = source.document.body
        varying = {info.name for info in source.inputs if not _is_switch(info)}
        for node in body.nodes:
            if OPERATORS[node.operator].draws or node.subgraphs or not varying.isdisjoint(node.reads):
                varying.update(node.outputs)
        switched = source.flow.data - varying
        self.source = source
        self.ifs = [n for n in body.nodes if n.operator == "If" and len(n.inputs) == 1 and n.inputs[0] in switched]
        self.conditions = tuple(dict.fromkeys(node.inputs[0] for node in self.ifs))
        nodes = needed_nodes(body.producers, self.conditions, lambda name: False)
        reads = {*self.conditions, *(name for node in nodes for name in node.reads)}
        self.inputs = [info for info in source.inputs if info.name in reads]

    def are_the_only_cuts(self) -> bool:
        is_few = 0 < len(self.conditions) <= _MOST_CONDITIONS
        return is_few and self.decided((True,) * len(self.conditions)).is_one_segment

    def decided(self, outcomes: tuple[bool, ...]) -> OnnxSource:
        """The model with each condition as an attribute of its Ifs."""
        document = self.source.document
        outcome = dict(zip(self.conditions, outcomes, strict=True))
        ifs = {
            node: replace(node, inputs=[], attributes={**node.attributes, "condition": outcome[node.inputs[0]]})
            for node in self.ifs
        }
        nodes = [ifs.get(node, node) for node in document.body.nodes]
        body = Body(document.body.inputs, document.body.outputs, nodes, document.outputs)
        source = OnnxSource(replace(document, body=body))
        source.variant = repr(outcomes)
        return source


class SwitchedRunner:
    """Stands in for the native runner, and hands each call to the one for its switches."""

    def __init__(self, switches: Switches, outputs: tuple[str, ...], device: Device) -> None:
        self._switches = switches
        self._outputs = outputs
        self._device = device
        self._names = [info.name for info in switches.inputs]
        self._decide = native_runner(device, switches.source, switches.conditions)
        self._by_outcomes: dict[tuple[bool, ...], Runner] = {}
        self._by_setting: dict[Hashable, Runner] = {}

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            runner = self._by_setting[*[feeds[name].item() for name in self._names]]
        except (AttributeError, LookupError, TypeError, ValueError):  # a new setting, or feeds that are not arrays
            runner = None
        return (runner or self._runner_for(feeds)).run(feeds)

    def _runner_for(self, feeds: Mapping[str, Any]) -> Runner:
        conditions = self._decide.execute(feeding.ordered(self._switches.source.inputs, feeds))
        outcome = dict(zip(self._switches.conditions, conditions, strict=True))
        for node in self._switches.ifs:
            if outcome[node.inputs[0]].size != 1:
                raise ShapeError(f"{node.origin}: expected one condition, got {outcome[node.inputs[0]].size}")
        outcomes = tuple(map(bool, conditions))
        if outcomes not in self._by_outcomes:
            self._by_outcomes[outcomes] = native_runner(self._device, self._switches.decided(outcomes), self._outputs)
        if len(self._by_setting) < _MOST_SETTINGS:
            setting = tuple(feeding.converted(info, feeds[info.name]).item() for info in self._switches.inputs)
            self._by_setting[setting] = self._by_outcomes[outcomes]
        return self._by_outcomes[outcomes]
