"""One model's part of the cache: the model itself, its plans, and the weights that they share.

A large array is stored once. A plan refers to it in the model's file if it lies there, and else finds it among the
weights by its digest.
"""

from __future__ import annotations

import copy
import json
import time
import weakref
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from graphexec.disk_cache import archive
from graphexec.disk_cache.archive import Arrays
from graphexec.disk_cache.decoding import decode
from graphexec.disk_cache.folder import Folder, key_of
from graphexec.disk_cache.identity import digest

if TYPE_CHECKING:
    from graphexec.ir.dtypes import Array

_SMALLEST_SHARED = 16 << 10  # bytes
_MOST_PLANS = 16  # for one runner


class _Missing(Exception):
    """A file that an entry refers to has gone."""


class Shelf:
    def __init__(self, folder: Folder, model_key: str) -> None:
        self._folder = folder
        self._model_key = model_key
        self._model_name = f"{model_key}.model"
        self._details: tuple[object, ...] = ()
        self._memories = weakref.WeakValueDictionary[str, Any]()  # so that a file is mapped once

    def within(self, *details: object) -> Shelf:
        """The part for the plans that these details decide."""
        part = copy.copy(self)
        part._details = (*self._details, *details)
        return part

    def save_model(self, summary: Any, body: Any) -> None:
        from graphexec.disk_cache.encoding import Encoder, Unsaveable  # which imports the ops

        arrays = Arrays()
        encode = Encoder(lambda array: [self._model_name, arrays.add(array)])
        try:
            text = _spelt(encode((summary, _spelt(encode(body)))))
        except Unsaveable:
            return
        self._folder.write(self._model_name, text, arrays, replaces=False)

    def load_model(self) -> tuple[Any, LazyBody] | None:
        """The summary, and the body, which only a compiler needs."""
        if (found := self._folder.read(self._model_name)) is None:
            return None
        self._memories[self._model_name] = found.memory
        summary, body = decode(found.text, self._memory)
        return summary, LazyBody(body, found.memory)

    def save_plan(self, plan: Any, shapes: object) -> tuple[str, Any] | None:
        """The name of its file, and the plan as it is read back from there."""
        from graphexec.disk_cache.encoding import Encoder, Unsaveable

        name = f"{self._plan_prefix}{key_of(shapes)}.plan"
        placer = _Placer(name, self._stored_weights(), self._model_name, self._memories.get(self._model_name))
        try:
            encoded = Encoder(placer.place)((time.time_ns(), plan))
        except Unsaveable:
            return None
        if placer.new_offsets:
            weights = f"{self._model_key}.{key_of(list(placer.new_offsets))}.weights"
            self._folder.write(weights, _spelt(placer.new_offsets), placer.new, replaces=False)
            for place in placer.in_new:
                place[0] = weights
        self._folder.write(name, _spelt(encoded), placer.own)
        if (model := self._memories.get(self._model_name)) is not None:
            archive.release(model)  # packing has read it
        if len(self._folder.names(self._plan_prefix, ".plan")) > _MOST_PLANS:
            for oldest, _ in self.load_plans(())[:-_MOST_PLANS]:
                self._folder.remove(oldest)
        saved = self._load_plan(name)
        return None if saved is None else (name, saved[1])

    def load_plans(self, known: Container[str]) -> list[tuple[str, Any]]:
        """The oldest first, with the names of their files."""
        names = (name for name in self._folder.names(self._plan_prefix, ".plan") if name not in known)
        found = {name: saved for name in names if (saved := self._load_plan(name))}
        return [(name, found[name][1]) for name in sorted(found, key=lambda name: found[name][0])]

    @property
    def _plan_prefix(self) -> str:
        return f"{self._model_key}.{key_of(*self._details)}."

    def _load_plan(self, name: str) -> tuple[int, Any] | None:
        """When it was made, and the plan."""
        if (found := self._folder.read(name)) is None:
            return None
        try:
            made, plan = decode(found.text, lambda other: found.memory if other == name else self._memory(other))
        except _Missing:
            self._folder.remove(name)
            return None
        return made, plan

    def _memory(self, name: str) -> Array:
        memory: Array | None = self._memories.get(name)
        if memory is None:
            if (found := self._folder.read(name)) is None:
                raise _Missing
            memory = self._memories[name] = found.memory
        return memory

    def _stored_weights(self) -> dict[str, list[Any]]:
        """The place of each, by its digest."""
        files = {name: self._folder.read(name) for name in self._folder.names(self._model_key, ".weights")}
        offsets = {name: json.loads(found.text) for name, found in files.items() if found}
        return {key: [name, offset] for name in offsets for key, offset in offsets[name].items()}


class LazyBody:
    def __init__(self, text: bytes, memory: Array) -> None:
        self._text = text
        self._memory = memory

    def read(self) -> Any:
        return decode(self._text, lambda _: self._memory)


class _Placer:
    """Finds each array of a plan a place: in the model's file, among the weights, or in the plan's own file."""

    def __init__(self, name: str, stored: dict[str, list[Any]], model_name: str, model: Array | None) -> None:
        self._name = name
        self._stored = stored
        self._model_name = model_name
        self._in_model = range(0) if model is None else range(_address(model), _address(model) + model.nbytes)
        self.own = Arrays()
        self.new = Arrays()
        self.new_offsets: dict[str, int] = {}  # by digest
        self.in_new: list[list[Any]] = []  # places that wait for the name of that file, which its contents decide

    def place(self, array: Array) -> list[Any]:
        if array.nbytes < _SMALLEST_SHARED:
            return [self._name, self.own.add(array)]
        if array.flags.c_contiguous and _address(array) in self._in_model:
            return [self._model_name, _address(array) - self._in_model.start]
        key = digest(archive.bytes_of(array).data)
        if key not in self._stored:
            self.new_offsets[key] = self.new.add(array)
            self._stored[key] = [None, self.new_offsets[key]]
            self.in_new.append(self._stored[key])
        return self._stored[key]


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _spelt(encoded: Any) -> bytes:
    return json.dumps(encoded, separators=(",", ":")).encode()
