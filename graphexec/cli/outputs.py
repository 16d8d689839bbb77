"""Gathers a model's outputs, and writes files whole or not at all."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphexec.errors import FileError, ShapeError
from graphexec.ir.dtypes import FLOAT32, INT8, Array, TensorType, is_float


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
    for name, result in results.items():
        if isinstance(result, list):
            arrays |= plain_arrays({f"{name}.{index}": member for index, member in enumerate(result)})
        elif result is not None and result.dtype.kind == "O":
            arrays[name] = result.astype(str)
        elif result is not None:
            is_native = result.dtype.type.__module__ == "numpy"
            arrays[name] = result if is_native else result.astype(FLOAT32 if is_float(result.dtype) else INT8)
    return arrays


def joined(batches: Iterable[Mapping[str, Array]], folder: Path | None) -> dict[str, Array]:
    """The batches' rows, in nameless files under `folder`, as they may not fit in memory."""
    spools: dict[str, IO[bytes]] = {}
    row_types: dict[str, TensorType] = {}
    rows: dict[str, int] = {}
    with ExitStack() as stack:
        for batch in batches:
            for name, array in batch.items():
                row_type = TensorType(array.dtype, array.shape[1:])
                if row_types.setdefault(name, row_type) != row_type:
                    raise ShapeError(f'output "{name}" has rows of {row_types[name]} and of {row_type}; run it whole')
                if name not in spools:
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                spools[name].write(array.data)
                rows[name] = rows.get(name, 0) + len(array)
        return {name: _mapped(spools[name], rows[name], row_types[name]) for name in spools}


def _mapped(spool: IO[bytes], rows: int, row: Any) -> Array:
    spool.flush()
    shape = (rows, *row.shape)
    return np.memmap(spool, row.dtype, "r", shape=shape) if spool.tell() else np.empty(shape, row.dtype)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """As `np.savez` does, whose own parameters would clash with an output called "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
