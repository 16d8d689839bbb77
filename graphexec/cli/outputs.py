"""Gathers a model's outputs, and writes files whole or not at all."""

import os
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphexec.batches import with_maps_stacked
from graphexec.cli.inputs import listed
from graphexec.cli.terminal import json_text
from graphexec.errors import ArgumentError, FileError, ShapeError
from graphexec.ir.dtypes import FLOAT32, INT8, Array, is_float


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well. Enter it before long work, to fail early."""
    target = path.expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".graphexec-") as folder:
            with Path(folder, "partial").open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, file.name)
            os.replace(file.name, target)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def plain_arrays(results: Mapping[str, Any]) -> dict[str, Array]:
    """In dtypes that NumPy reads back by itself. A sequence's members are NAME.0, NAME.1 and so on."""
    arrays: dict[str, Array] = {}
    for name, result in with_maps_stacked(results).items():
        if isinstance(result, dict):
            arrays |= plain_arrays({f"{name}.{key}": np.asarray(value) for key, value in result.items()})
        elif isinstance(result, list):
            arrays |= plain_arrays({f"{name}.{index}": member for index, member in enumerate(result)})
        elif result is not None and result.dtype.kind == "O":
            arrays[name] = result.astype(str)
        elif result is not None:
            is_native = result.dtype.type.__module__ == "numpy"
            arrays[name] = result if is_native else result.astype(FLOAT32 if is_float(result.dtype) else INT8)
    return arrays


def joined(batches: Iterable[Mapping[str, Array]], folder: Path | None) -> dict[str, Array]:
    """The batches' rows, in nameless files under `folder`, as they may not fit in memory."""
    with ExitStack() as stack:
        spools = defaultdict[str, _Spool](lambda: _Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder))))
        for batch in batches:
            for name, array in batch.items():
                spools[name].append(name, array)
        return {name: spool.array() for name, spool in spools.items()}


class _Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._texts: list[Array] = []  # stay in memory, as the width of the longest is known only at the end
        self._shapes: list[tuple[int, ...]] = []

    def append(self, name: str, array: Array) -> None:
        if self._shapes and array.shape[1:] != (row := self._shapes[0][1:]):
            raise ShapeError(f'output "{name}" has rows of shape {row} and of shape {array.shape[1:]}; run it whole')
        self._shapes.append(array.shape)
        self._dtype = array.dtype
        if array.dtype.kind == "U":
            self._texts.append(array)
        else:
            self._file.write(array.data)

    def array(self) -> Array:
        if self._texts:
            return np.concatenate(self._texts)
        self._file.flush()
        shape = (sum(shape[0] for shape in self._shapes), *self._shapes[0][1:])
        return (
            np.memmap(self._file, self._dtype, "r", shape=shape) if self._file.tell() else np.empty(shape, self._dtype)
        )


def writer_for(path: Path, names: Collection[str]) -> Callable[[IO[bytes], Mapping[str, Array]], None]:
    """For the format that `path` ends in."""
    writers = {"": _write_npz, ".npz": _write_npz, ".npy": _write_npy, ".json": _write_json}
    if (writer := writers.get(path.suffix.lower())) is None:
        raise ArgumentError(f"{path}: expected a file that ends in .npz, .npy or .json")
    if writer is _write_npy:
        _require_one(set(names))
    return writer


def _require_one(names: Collection[str]) -> None:
    if len(names) != 1:
        raise ArgumentError(f"a .npy file holds one array, not {listed(sorted(names))}; use .npz, or --fetch one")


def _write_npy(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    _require_one(arrays)  # a sequence is several
    (array,) = arrays.values()
    np.save(file, array, allow_pickle=False)


def _write_json(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    file.write(json_text({name: array.tolist() for name, array in arrays.items()}).encode())


def _write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """As `np.savez` does, whose own parameters would clash with an output called "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
