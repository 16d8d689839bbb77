"""A run of a model that remembers the runs before it."""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from graphexec.errors import ArgumentError, OutOfMemoryError, UnsupportedError
from graphexec.ir.dtypes import UINT8, Array, DType
from graphexec.plan import feeds as feeding
from graphexec.plan.resident import Resident
from graphexec.stream.caches import Cache, marker
from graphexec.stream.pairs import carried_pairs, first_shape
from graphexec.stream.runners import CacheRunners

_LEAST_ROOM = 256  # tokens; every step reads a cache, so a copy in so many steps costs little


class Stream:
    """Made by `Model.stream`. One thread may use it at a time; a model may have any number of streams."""

    def __init__(
        self, runners: CacheRunners, plain_runner: Callable[[Sequence[str]], Any], carry: Mapping[str, str] | None
    ) -> None:
        source = runners.source
        self.carry = carried_pairs(source, carry)
        self.inputs = [info for info in source.inputs if info.name not in self.carry.values()]
        self.outputs = [info for info in source.outputs if info.name not in self.carry]
        self._states = {info.name: info for info in source.inputs if info.name in self.carry.values()}
        self._runners = runners
        self._plain_runner = plain_runner
        self._caches: dict[str, Cache] = {}  # by output
        self._held: dict[str, Any] = {}  # the plan's other inputs: states, buffers and length markers

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """New arrays by name: the outputs that are not carried, or the values that `outputs` names.

        A carried input among the feeds takes the place of what the stream holds for it.
        """
        wanted = feeding.distinct_names([info.name for info in self.outputs] if outputs is None else outputs)
        arrays, states = self._checked(feeds)
        held = self._holding(arrays, states) if states or not self._held else self._held
        self._make_room(held, arrays)
        names = tuple(dict.fromkeys((*wanted, *self.carry)))
        runner = (
            self._runners.runner(tuple(self._caches.values()), names) if self._caches else self._plain_runner(names)
        )
        results = runner.run(held | arrays)
        self._held = held | self._carried(results)
        stays = any(isinstance(array, Resident) for array in arrays.values())
        results |= {name: self._value(name) for name in wanted if name in self.carry}
        return {name: results[name] if stays else _on_host(results[name]) for name in wanted}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the stream holds, by input name. Feeding it to any stream of the model resumes from here."""
        return {name: self._value(output) for output, name in self.carry.items()} if self._held else {}

    @property
    def length(self) -> int:
        """The tokens in the longest cache."""
        return self._longest(self._held) if self._held else 0

    @property
    def can_truncate(self) -> bool:
        """Whether all that it holds is caches that grow in place. A recurrent state cannot be taken back."""
        return not self._held or all(map(self._grows, self.carry))

    def reset(self) -> None:
        self._held = {}

    def truncate(self, length: int) -> None:
        """Keep only the first `length` tokens."""
        if not self.can_truncate:
            name = next(name for output, name in self.carry.items() if not self._grows(output))
            raise UnsupportedError(f'"{name}" is not a cache that grows in place, so the stream cannot be cut back')
        if not (isinstance(length, int | np.integer) and 0 <= length <= self.length):
            raise ArgumentError(f"length is {length!r}; expected a whole number from 0 to {self.length}")
        names = [cache.marker for cache in self._caches.values()] if self._held else ()
        self._held = self._held | {name: marker(length) for name in names if self._held[name].shape[0] > length}

    def copy(self) -> Self:
        """A stream that goes on from the same place, by itself."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._held = dict(self._held)
        for cache in self._caches.values() if self._held else ():
            twin._held |= self._buffered(cache, _filled(cache, self._held), 0)
        return twin

    __copy__ = copy  # two streams must never write to one buffer

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def _checked(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The ordinary inputs, and the carried ones that are fed."""
        fed = [info for name, info in self._states.items() if name in feeds] if isinstance(feeds, Mapping) else []
        infos = self.inputs + fed
        arrays = {
            info.name: value if isinstance(value, Resident) or info.dtype.hasobject else feeding.converted(info, value)
            for info, value in zip(infos, feeding.ordered(infos, feeds), strict=True)
        }
        feeding.check_shapes(infos, [np.shape(array) for array in arrays.values()])
        return arrays, {info.name: arrays.pop(info.name) for info in fed}

    def _holding(self, arrays: dict[str, Any], states: dict[str, Any]) -> dict[str, Any]:
        """What the stream holds, with `states` put in, and zeros for any that it has never had."""
        shapes = {name: np.shape(array) for name, array in (arrays | states).items()}
        missing = [] if self._held else [info for name, info in self._states.items() if name not in states]
        shapes |= {info.name: first_shape(info, self.inputs, [shapes[name] for name in arrays]) for info in missing}
        if not self._held:
            layout = self._runners.layout(self.carry, shapes, may_narrow=self._runners.device.precision == "fast")
            self._caches = {cache.output: cache for cache in layout.caches}
            for cache in layout.caches:
                if shapes[cache.input][2:] == (0, 0):
                    shapes[cache.input] = (*shapes[cache.input][:3], layout.shapes[cache.output][3])
        states = states | {info.name: np.zeros(shapes[info.name], info.dtype) for info in missing}
        held = dict(self._held)
        for output, name in self.carry.items():
            if name in states and output in self._caches:
                held |= self._buffered(self._caches[output], np.asarray(states[name]), 0)
            elif name in states:
                state = np.array(states[name])
                held[name] = self._runners.device.hold(state) if self._runners.is_one_graph else state
        return held

    def _grows(self, output: str) -> bool:
        """Whether it is a cache whose length the model leaves open."""
        if (cache := self._caches.get(output)) is None:
            return False
        declared = self._states[cache.input].shape
        return not (declared and isinstance(declared[cache.axis], int))

    def _longest(self, held: dict[str, Any]) -> int:
        return max((held[cache.marker].shape[0] for cache in self._caches.values()), default=0)

    def _make_room(self, held: dict[str, Any], arrays: dict[str, Any]) -> None:
        """A size of an input that varies counts either the new tokens or all of them. A wrong guess costs a copy."""
        length = self._longest(held)
        sizes = [
            size
            for info in (self.inputs if self._caches else ())
            for axis, size in enumerate(arrays[info.name].shape)
            if not (info.shape and isinstance(info.shape[axis], int))
        ]
        needed = max((size if size > length else length + size for size in sizes), default=length + 1)
        for cache in self._caches.values():
            if held[cache.input].shape[cache.axis] < needed:
                held |= self._buffered(cache, _filled(cache, held), needed)

    def _buffered(self, cache: Cache, tokens: Array, needed: int) -> dict[str, Any]:
        """A new buffer that holds `tokens` and has room for `needed`, and its length marker."""
        shape = list(tokens.shape)
        length = shape[cache.axis]
        if self._grows(cache.output):
            needed = max(needed, length)
            shape[cache.axis] = needed + max(needed // 8, _LEAST_ROOM)
        buffer = _untouched_zeros(shape, cache.dtype)
        _first_tokens(buffer, cache, length)[...] = tokens
        return {cache.input: self._runners.device.hold(buffer), cache.marker: marker(length)}

    def _carried(self, results: dict[str, Any]) -> dict[str, Any]:
        held = {}
        for output, name in self.carry.items():
            result = results[output]
            cache = self._caches.get(output)
            if cache is None:
                # Once an encoder's cache is filled, merged decoders give an empty tensor in its place.
                if not (".encoder." in output and 0 in result.shape and self._held):
                    held[name] = result
            elif result.dtype == UINT8:
                held[cache.marker] = result
            else:
                held |= self._buffered(cache, np.asarray(result), 0)
        return held

    def _value(self, output: str) -> Array:
        name = self.carry[output]
        value = _filled(self._caches[output], self._held) if output in self._caches else self._held[name]
        return np.array(value, self._states[name].dtype, order="C")


def _first_tokens(buffer: Array, cache: Cache, length: int) -> Array:
    return buffer[(slice(None),) * cache.axis + (slice(length),)]


def _filled(cache: Cache, held: Mapping[str, Any]) -> Array:
    return _first_tokens(np.asarray(held[cache.input]), cache, held[cache.marker].shape[0])


def _on_host(result: Any) -> Any:
    return np.asarray(result) if isinstance(result, Resident) else result


def _untouched_zeros(shape: Sequence[int], dtype: DType) -> Array:
    """Pages of their own, so that the spare room takes no memory, and a dropped buffer goes back to the OS."""
    count = math.prod(shape)
    try:
        pages = mmap.mmap(-1, count * dtype.itemsize or 1, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise OutOfMemoryError(f"cannot allocate a cache of shape {tuple(shape)}") from None
    return np.frombuffer(pages, UINT8, count * dtype.itemsize).view(dtype).reshape(shape)
