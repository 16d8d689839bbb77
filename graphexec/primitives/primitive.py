"""A primitive: created once, or found in the cache, and executed many times."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from graphexec._kernels.runtime.primitive_call import Call, Slot
from graphexec.builder.graph import GraphSource
from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.model import Model
from graphexec.plan import verbose
from graphexec.plan.plan import Plan
from graphexec.plan.resident import Resident
from graphexec.primitives.arguments import USUAL_NAMES, by_name, check_overlap, is_contiguous, storage_of
from graphexec.primitives.backward import backward_of
from graphexec.primitives.definition import PREVIOUS, Definition
from graphexec.primitives.memory import Desc, Memory


class Primitive(Call):
    """Call it with its arguments by name, or in the order of `inputs` and then `outputs`.

    An output that is left out is allocated. The call returns the output, or a tuple if there are several. Any number
    of threads may call one primitive at once, if each has its own `scratchpad` or none.
    """

    def __init__(self, definition: Definition, logs: bool = False) -> None:
        self.kind = definition.kind
        self.outputs = dict(definition.outputs)
        self._definition = definition
        self.inputs = {name: desc for name, desc in definition.inputs.items() if name != PREVIOUS}
        self._runner = Model(GraphSource(definition.graph), **definition.placement).runner()
        self._on_cpu = definition.placement.get("device", "cpu") == "cpu"
        self._first_output = next(iter(self.outputs))
        places = {name: place for place, name in enumerate([*self.inputs, *self.outputs])}

        def slot(name: str, desc: Desc) -> Slot:
            name = self._first_output if name == PREVIOUS else name
            sizes = np.array([len(desc.shape), *(-1 if isinstance(n, str) else n for n in desc.shape)])
            return Slot(name, places[name], desc, sizes, name in self.outputs)

        inputs, outputs = (tuple(map(slot, side, side.values())) for side in (definition.inputs, self.outputs))
        unused = (USUAL_NAMES | definition.unread) - definition.absent
        super().__init__(places, unused, inputs, outputs, self._runner.execute)
        if logs:
            cast(verbose.TellingRunner, self._runner).title = repr(self)
        if not any(isinstance(n, str) for desc in self.inputs.values() for n in desc.shape):
            self._prepared({})

    def implementation(self, **sizes: int) -> str:
        """The kernels that a call runs, each with what is fused into it. Give any sizes that vary, by name."""
        return ", ".join(step.summary for step in self._prepared(sizes)[0].steps)

    def declined(self, **sizes: int) -> list[str]:
        """Why each implementation that was tried first did not serve."""
        return list(dict.fromkeys(reason for step in self._prepared(sizes)[0].steps for reason in step.declined))

    def scratchpad_size(self, **sizes: int) -> int:
        """The bytes that a `scratchpad` argument must have."""
        return self._prepared(sizes)[1]

    def backward(self, *names: str) -> "Primitive":
        """The primitive that gives diff_NAME for each of these inputs, by default the first, from diff_dst.

        Of this primitive's inputs, it takes those that the gradients depend on.
        """
        return create(backward_of(self._definition, names or list(self.inputs)[:1]))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{n}: {desc}" for n, desc in side.items()) for side in (self.inputs, self.outputs)
        )
        return f"{self.kind}({inputs}) -> ({outputs})"

    def call_with_checks(self, positional: Sequence[Any], named: Mapping[str, Any], scratchpad: Any) -> Any:
        """A call with a mistake in it, or with arguments that need a conversion or a copy."""
        given = by_name(self.kind, list(self.places), self.unused, positional, named)
        for slot in self.input_slots:
            if slot.name not in given:
                raise ArgumentError(f'{self.kind} needs "{slot.name}": {slot.desc}')
        descs = self.inputs | self.outputs
        storage = {name: storage_of(name, descs[name], value, name in self.outputs) for name, value in given.items()}
        written = {name: storage[name] for name in self.outputs if name in storage}
        scratchpad = scratchpad.storage if isinstance(scratchpad, Memory) else scratchpad
        resident = [name for name, x in (storage | {"scratchpad": scratchpad}).items() if isinstance(x, Resident)]
        if resident and self._on_cpu:
            raise ArgumentError(f'"{resident[0]}" is on a device, but {self.kind} was created for the CPU')
        if not (scratchpad is None or _lies_densely(scratchpad)):
            raise ArgumentError('"scratchpad": expected a contiguous array')
        check_overlap(
            {name: storage[name] for name in self.inputs},
            written if scratchpad is None else written | {"scratchpad": scratchpad},
            [(name, self._first_output) for name in self._definition.in_place],
        )
        inputs = [storage[slot.name] for slot in self.input_slots]
        inputs = [x if _lies_densely(x) else np.require(x, None, ["C", "A"]) for x in inputs]
        into: list[Any] = [x if _lies_densely(x) else None for x in map(written.get, self.outputs)]
        if self._on_cpu and any(x is None for x in into):  # its runner takes all of the outputs or none
            into = []
        elif self._on_cpu:
            scratchpad = self._set_aside(inputs, into[0], scratchpad)
        arrays = self._runner.execute(inputs, into or None, scratchpad)
        results = []
        for slot, array in zip(self.output_slots, arrays, strict=True):
            if slot.name in written and array is not written[slot.name]:
                if array.shape != written[slot.name].shape:
                    raise ShapeError(
                        f'"{slot.name}": expected storage of shape {array.shape}, got {written[slot.name].shape}'
                    )
                written[slot.name][...] = array
            logical = slot.desc.around if isinstance(array, Resident) else slot.logical
            results.append(given[slot.name] if slot.name in given else logical(array))
        return results[0] if len(results) == 1 else tuple(results)

    def runs_in_place(self, index: int, inputs: Sequence[Array]) -> bool:
        """Whether the kernels for these inputs can write the first output over one of them."""
        if not self._on_cpu:  # where the output gets memory of its own
            return list(self._definition.inputs)[index] in self._definition.in_place
        is_allowed = list(self._definition.inputs)[index] in self._definition.in_place
        return is_allowed and index in self._runner.prepare(inputs)[0].plan.overwritable

    def _set_aside(self, inputs: list[Array], output: Array, scratchpad: Array | None) -> Array | None:
        """Copy the inputs that `output` would overwrite too early. Returns what is left of the scratchpad."""
        for index, (name, array) in enumerate(zip(self._definition.inputs, inputs, strict=True)):
            if np.may_share_memory(array, output) and not self.runs_in_place(index, inputs):
                if name != PREVIOUS or scratchpad is None:
                    inputs[index] = array.copy()
                    continue
                if scratchpad.nbytes < (needed := self._runner.prepare(inputs)[1] + array.nbytes):
                    raise ArgumentError(f'"scratchpad": expected at least {needed} bytes, got {scratchpad.nbytes}')
                booked, scratchpad = np.split(scratchpad.reshape(-1).view(np.uint8), [array.nbytes])
                inputs[index] = booked.view(array.dtype).reshape(array.shape)
                inputs[index][...] = array
        return scratchpad

    def _prepared(self, sizes: Mapping[str, int]) -> tuple[Plan, int]:
        """The plan at these sizes, and its bytes of scratchpad."""
        inputs = self._definition.placeholders(sizes)
        program, nbytes = self._runner.prepare(inputs)
        for index, name in enumerate(self._definition.inputs):
            if name == PREVIOUS and not self.runs_in_place(index, inputs):
                nbytes += inputs[index].nbytes
        return program.plan, nbytes


def _lies_densely(tensor: Any) -> bool:
    return isinstance(tensor, Resident) or (isinstance(tensor, np.ndarray) and is_contiguous(tensor))


_cached = functools.lru_cache(1024)(Primitive)


def create(definition: Definition) -> Primitive:
    """One that holds large constants is not cached: it would keep them alive, and never be asked for again."""
    logs = verbose.is_on()
    start = time.perf_counter()
    hits = cache_info().hits
    primitive = (Primitive if definition.holds_large_constants else _cached)(definition, logs)
    if logs:
        outcome = "cache hit" if cache_info().hits > hits else "cache miss"
        verbose.say("create", primitive, time.perf_counter() - start, outcome)
    return primitive


def cache_info() -> Any:
    """The cache's hits, misses, maxsize and currsize."""
    return _cached.cache_info()


def set_cache_capacity(capacity: int) -> None:
    """Empty the cache, and keep up to this many primitives from now on."""
    if not isinstance(capacity, int) or capacity < 0:
        raise ArgumentError(f"the capacity is a whole number, got {capacity!r}")
    global _cached
    _cached = functools.lru_cache(capacity)(Primitive)
