"""The models that run one captured graph. Dynamo calls a graph with the parameters of any module that fits it.

Each set of parameters gets a model with them packed. Parameters that are new, or have changed, are plain inputs for one
call and are packed on the next. So those that change between all calls are never packed.
"""

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import fx

from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.model import Model
from graphexec.onnx.file.document import Body, Document
from graphexec.onnx.loading import model_for
from graphexec.onnx.source import OnnxSource
from graphexec.plan.device import Device, Precision
from graphexec.pytorch.capture import Captured
from graphexec.pytorch.results import example
from graphexec.pytorch.tensors import borrowed
from graphexec.pytorch.weights import Copy, Watch, copy_of, move_out_of_files

_EMPTY = OnnxSource(Document(Body([], [], [], []), [], [], [], {}))
_devices = weakref.WeakValueDictionary[tuple[object, ...], Device]()
_binding = threading.RLock()  # graphs share watches and copies
_address = torch.Tensor.const_data_ptr


def shared_device(device: str, precision: Precision, threads: int) -> Device:
    """One for all graphs, so that Dynamo's second graph of a module finds the weights that its first has packed."""
    return _devices.setdefault((device, precision, threads), Model(_EMPTY, device, precision, threads).device)


@dataclass
class _Binding:
    """A set of parameters. `runner` holds `copies` and takes `inputs`, by their places. It is right if `is_current`."""

    watch: Watch
    copies: dict[int, Copy] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    runner: Any = None
    is_current: bool = False

    def holds(self, tensors: Mapping[int, torch.Tensor]) -> bool:
        return tensors.keys() == self.copies.keys() and all(map(Copy.matches, self.copies.values(), tensors.values()))


class Models:
    def __init__(
        self, captured: Captured, graph: fx.Graph, arguments: Sequence[Any], device: Device, options: Mapping[str, Any]
    ) -> None:
        self.precision: Precision = options["precision"]
        self.threads: int = options["threads"]
        self._captured = captured
        self._device = device
        self._options = options
        placeholders = graph.find_nodes(op="placeholder")
        self._weights = [place for place in captured.tensors if _is_weight(placeholders[place], arguments[place])]
        self._bindings: dict[tuple[int, ...], _Binding] = {}  # by the parameters' addresses
        self._has_packed = False
        self._unpacked = self._runner({})

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        """This is every call's path, so it maps where a comprehension would cost a frame."""
        at = arguments.__getitem__
        weights = tuple(map(at, self._weights))
        binding = self._bindings.get(tuple(map(_address, weights)))
        if binding is None or not (binding.is_current and binding.watch.is_undisturbed(weights)):
            with _binding:
                binding = self._bind(weights)
        arrays = list(map(borrowed, map(at, binding.inputs if binding.is_current else self._captured.tensors)))
        for place in self._captured.sizes:
            arrays.append(np.empty((arguments[place], 0), FLOAT32))
        results: list[Array] = (binding.runner if binding.is_current else self._unpacked).execute(arrays)
        return results

    def _bind(self, weights: Sequence[torch.Tensor]) -> _Binding:
        move_out_of_files(weights)
        key = tuple(map(_address, weights))
        bindings = self._bindings
        binding = bindings.get(key)
        has_settled = binding is not None and binding.watch.is_undisturbed(weights)
        watch = Watch(weights, on_free=lambda storage: bindings.pop(key, None))
        covered = {self._weights[index]: weights[index] for index in watch.covered}
        if binding and binding.is_current and binding.holds(covered):
            binding = replace(binding, watch=watch)  # write access was asked for, and not used
        elif has_settled or not self._has_packed:
            copies = {place: copy_of(tensor) for place, tensor in covered.items()}
            inputs = [place for place in self._captured.tensors if place not in copies]
            binding = _Binding(watch, copies, inputs, self._runner(copies), True)
            self._has_packed = True
        else:  # the old copies stay, for those of the parameters that have not changed
            binding = replace(binding, watch=watch, is_current=False) if binding else _Binding(watch)
        bindings[key] = binding
        return binding

    def _runner(self, copies: Mapping[int, Copy]) -> Any:
        document = self._captured.document
        names = dict(zip(self._captured.tensors, document.body.inputs, strict=False))
        fixed = document.fixing({names[place]: copy.data for place, copy in copies.items()})
        return model_for(OnnxSource(fixed), **self._options).on(self._device).runner()


def _is_weight(node: fx.Node, tensor: torch.Tensor) -> bool:
    """Whether it is a parameter or a buffer that gains by packing. A table of embeddings is read where it lies."""
    is_static = isinstance(tensor, torch.nn.Parameter) or getattr(tensor, "_dynamo_static_input_type", None)
    has_fixed_shape = not any(isinstance(length, torch.SymInt) for length in example(node).shape)
    is_table = all(user.target is torch.nn.functional.embedding and user.args[0] is not node for user in node.users)
    return bool(is_static) and has_fixed_shape and not is_table
