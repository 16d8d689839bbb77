"""A model's inputs from the command line: arrays in files, or JSON."""

import json
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphexec.errors import ArgumentError, DTypeError, Error, FileError, ShapeError
from graphexec.ir.dtypes import Array, is_float
from graphexec.ir.source import TensorInfo

_UNREADABLE = (ValueError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error)


def read_inputs(inputs: Sequence[TensorInfo], arguments: Sequence[str]) -> dict[str, Array]:
    """The arrays that `--input` arguments give, each in its input's dtype."""
    known = {info.name: info for info in inputs}
    given = unique(pair for argument in arguments for pair in _read_argument(known, argument))
    for name in given.keys() - known.keys():
        raise ArgumentError(f'the model has no input "{name}"; its inputs are {listed(known)}')
    return {name: converted(known[name], value) for name, value in given.items()}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ArgumentError(f'input "{name}" is given twice')
        result[name] = value
    return result


def _read_argument(known: Mapping[str, TensorInfo], argument: str) -> Iterator[tuple[str, Any]]:
    name = next((name for name in known if argument.startswith(f"{name}=")), None)
    if name is None and re.match(r"[\w.:]+=", argument) and not Path(argument).exists():
        name = argument.partition("=")[0]
    content = _read(argument if name is None else argument[len(name) + 1 :])
    if isinstance(content, dict) and (name is not None or list(content) == ["arr_0"]):  # as np.savez names an array
        if len(content) != 1:
            raise ArgumentError(f"{argument}: expected one array, found {listed(content)}")
        (content,) = content.values()
    if isinstance(content, dict):
        yield from content.items()
    elif name is not None or len(known) == 1:
        yield next(iter(known)) if name is None else name, content
    else:
        raise ArgumentError(f"{argument}: say which input this is, as in NAME={argument}; there are {listed(known)}")


def _read(text: str) -> Any:
    """An array, nested lists, or a dict of either."""
    path = Path(text)
    is_literal = re.fullmatch(r'\s*([\[{"].*[\]}"]|true|false|-?\d[\d.eE+-]*)\s*', text, re.DOTALL)
    try:
        if is_literal or text == "-" or path.suffix.lower() == ".json":
            read = sys.stdin.buffer.read if text == "-" else path.expanduser().read_bytes
            return json.loads(text if is_literal else read(), object_pairs_hook=unique)
        if path.suffix.lower() not in (".npy", ".npz"):
            raise ArgumentError(f"{text}: expected a file that ends in .npz, .npy or .json, or JSON itself")
        loaded = np.load(path.expanduser(), mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except Error:
        raise
    except OSError as error:
        raise FileError(f"cannot read {text}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ArgumentError(f"{'the input' if is_literal else text} is not valid JSON: {error}") from None
    except _UNREADABLE as error:
        reason = "it does not hold plain NumPy arrays" if "pickle" in str(error) else error
        raise ArgumentError(f"cannot read {'the input' if is_literal else text}: {reason}") from None


def converted(info: TensorInfo, value: Any) -> Array:
    """Files often hold float64 or int64 by default, so any cast is made that keeps the values, up to rounding."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError(f'input "{info.name}": its rows are not all of one length') from None
    if array.dtype == info.dtype or (info.dtype.kind == "O" and array.dtype.kind == "U"):
        return array.astype(info.dtype, copy=False)
    if array.dtype.kind not in ("biufc" if info.dtype.kind == "c" else "biuf") or info.dtype.kind == "O":
        found = {"U": "text", "O": "null or something else that is no number"}.get(array.dtype.kind, array.dtype)
        raise DTypeError(f'input "{info.name}": expected {info.dtype}, found {found}')
    with np.errstate(all="ignore"):
        cast = array.astype(info.dtype)
        rounds = is_float(info.dtype) or info.dtype.kind == "c"
        lost = np.isfinite(array) & ~np.isfinite(cast) if rounds else cast != array
    if lost.any():
        raise DTypeError(f'input "{info.name}": {array[lost].flat[0]} does not fit {info.dtype}')
    return cast
