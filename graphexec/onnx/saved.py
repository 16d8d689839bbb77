"""An ONNX model in the cache on disk. It is kept whole, so its own files may change or go once it is loaded."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graphexec.disk_cache.folder import Folder, key_of
from graphexec.disk_cache.identity import digest, file_digest, software, stamp
from graphexec.disk_cache.shelf import LazyBody, Shelf
from graphexec.errors import Error
from graphexec.onnx.file.document import Body, Document
from graphexec.onnx.file.external import locate
from graphexec.onnx.source import OnnxSource

if TYPE_CHECKING:
    from graphexec.onnx.control_flow.flow import Flow


class SavedSource(OnnxSource):
    """Its nodes are read only if something asks for them, which a saved plan of one graph does not."""

    is_worth_preparing = False  # processes share its weights through the cache

    def __init__(self, shelf: Shelf, interface: Document, is_one_segment: bool, body: LazyBody) -> None:
        self.shelf = shelf
        self.interface = interface
        self.is_one_segment = is_one_segment
        self._body = body
        self._documents: list[Document] = []

    @cached_property
    def document(self) -> Document:  # type: ignore[override]
        self._documents.append(replace(self.interface, body=self._body.read()))
        return self._documents[0]  # threads that race must all see the same constants

    @cached_property
    def flow(self) -> Flow:  # type: ignore[override]
        return self._flow_of(self.document)


def through_cache(
    folder: Folder, model: Path | bytes, external_folder: Path | None, read: Callable[[], Document], variant: str
) -> OnnxSource:
    """The source that `read` gives for `model`. `variant` spells whatever else decides it."""
    beside = external_folder / "model" if external_folder else model if isinstance(model, Path) else None
    try:
        files = _Files(folder, model, beside, variant)
    except OSError:
        return OnnxSource(read())  # which says what is wrong with the file
    if (locations := files.noted_locations()) is not None and (saved := files.load(locations)):
        return saved
    source = OnnxSource(read())
    return files.save(source) or source


class _Files:
    """A model's file, and those of its external data, which only reading the first can name."""

    def __init__(self, folder: Folder, model: Path | bytes, beside: Path | None, variant: str) -> None:
        self._folder = folder
        self._beside = beside
        self._variant = variant
        self._stamps: dict[Path, tuple[int, ...]] = {}  # of each file, when its digest was taken
        if isinstance(model, Path) and not model.is_file():  # opening a pipe would wait for ever
            raise FileNotFoundError
        self._digest = self._file_digest(model) if isinstance(model, Path) else digest(model)

    def noted_locations(self) -> list[str] | None:
        return self._folder.noted(f"{self._digest}.locations")

    def load(self, locations: list[str]) -> SavedSource | None:
        try:
            return _loaded(*self._shelf(locations))
        except (Error, OSError):
            return None

    def save(self, source: OnnxSource) -> SavedSource | None:
        read_as = source.document.external_files
        locations = [os.path.relpath(path, self._beside.parent) for path in read_as] if self._beside else []
        try:
            shelf, files = self._shelf(locations)
            is_unchanged = all(stamp(path.stat()) == before for path, before in self._stamps.items())
        except (Error, OSError):
            return None
        if not is_unchanged or [*map(stamp, files.values())] != [*map(stamp, read_as.values())]:
            return None  # the digests may not be those of what was read
        interface = replace(source.document, body=Body([], [], [], []), external_files={})
        shelf.save_model((interface, source.is_one_segment), source.document.body)
        self._folder.note(f"{self._digest}.locations", locations)
        return _loaded(shelf, files)

    def _shelf(self, locations: list[str]) -> tuple[Shelf, dict[Path, os.stat_result]]:
        paths = [locate(self._beside, "a tensor", location) for location in locations]
        key = key_of(software(), self._digest, [*map(self._file_digest, paths)], self._variant)
        return Shelf(self._folder, key), {path: path.stat() for path in paths}

    def _file_digest(self, path: Path) -> str:
        found, self._stamps[path] = file_digest(self._folder, path)
        return found


def _loaded(shelf: Shelf, external_files: Mapping[Path, os.stat_result]) -> SavedSource | None:
    if (saved := shelf.load_model()) is None:
        return None
    (interface, is_one_segment), body = saved
    return SavedSource(shelf, replace(interface, external_files=external_files), is_one_segment, body)
