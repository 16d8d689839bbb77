"""Where a model's external data lies."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from graphexec.errors import FileError, ModelError
from graphexec.ir.dtypes import Array


class Supplied(NamedTuple):
    """What a caller gives beside a model, for its tensors."""

    folder: Path | None = None  # of the external data, if that is not the model's own
    tensors: Mapping[str, Array] = {}  # in place of those of these names
    files: Mapping[str, bytes] = {}  # the contents of external data, by its location


NOTHING_SUPPLIED = Supplied()


def locate(model: Path | None, label: str, location: str) -> Path:
    """A model may read only from its own folder, or from the one that it is a link into."""
    if model is None:
        raise FileError(f"{label} is in the external file {location!r}: load the model by its path")
    if Path(location).drive:  # on Windows, even looking for the file could log in to another host
        raise ModelError(f"the external data {location!r} of {label} lies outside the model's folder")
    if "\0" in location or not (path := model.parent / location).is_file():
        raise FileError(f"the external data {location!r} of {label} is missing")
    folders = (model.parent.resolve(), model.resolve().parent)
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise ModelError(f"the external data {location!r} of {label} lies outside the model's folder")
    return path
